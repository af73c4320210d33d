"""Telling a file's format, and handing it to its reader."""

import os
import re
from dataclasses import replace
from pathlib import Path

from rbmkit.io import arrays, dialect
from rbmkit.io.containers import Blob, several_files, unpack, zip_format
from rbmkit.io.decoding import decode
from rbmkit.io.delimited import read_delimited
from rbmkit.io.documents import is_vocabulary, read_documents
from rbmkit.io.fasta import read_fasta
from rbmkit.io.matrices import read_array
from rbmkit.io.options import WHITESPACE, Expected, ReadOptions, hint, quoted
from rbmkit.io.source import Log, Source
from rbmkit.io.tables import read_grid
from rbmkit.io.typed import read_parquet, read_xlsx

FASTA_SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".a2m", ".a3m")
_LOADERS = {
    "npy": arrays.load_npy,
    "npz": arrays.load_npz,
    "mtx": arrays.load_mtx,
    "mat": arrays.load_mat,
    "hdf5": arrays.load_hdf5,
}
_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PAR1\x15": "parquet",
    b"\x89HDF": "hdf5",
    b"MATLAB 5.0 MAT": "mat",
    b"MATLAB 7.3 MAT": "mat",
    b"%%MatrixMarket": "mtx",
}
_SUFFIXES = {
    **{f".{name}": name for name in ("xlsx", "parquet", *_LOADERS)},
    **dict.fromkeys(FASTA_SUFFIXES, "fasta"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
    ".h5": "hdf5",
}
_FOREIGN = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code and is never loaded",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook",
    rb"(?s).{257}ustar": "a tar archive",
    rb"%PDF|\x89PNG|\xff\xd8\xff": "a PDF or a picture",
    rb"(?i)\s*<(?:!doctype|html|\?xml)": "HTML or XML",
    rb'\s*(?:\{\s*"|\[\s*[\[{])': "JSON",
    rb'(?s).{4}\0{4}\{"': "a model file",
    rb"(?im)(?:%.*\s+)*@relation": "ARFF",
}


def read_source(
    path: str | os.PathLike[str], options: ReadOptions, expected: Expected | None = None
) -> Source:
    """Reads a file. With `expected`, its data has that model's columns, in the model's order."""
    log = Log()
    try:
        blobs = unpack(Path(path).expanduser(), options.member, log)
        if len(blobs) > 1:
            kind, source = "documents", _read_files(blobs, options, expected, log)
        else:
            kind, source = _read_blob(blobs[0], options, expected, log)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error.__cause__
    return replace(source, format=kind, notes=log.notes, warnings=log.warnings)


def _read_blob(
    blob: Blob, options: ReadOptions, expected: Expected | None, log: Log
) -> tuple[str, Source]:
    start = blob.read(512)
    if not start:
        raise ValueError("it is empty.")
    kind = options.format or _binary_format(blob, start) or _SUFFIXES.get(blob.suffix)
    if options.key is not None and kind not in ("xlsx", "npz", "mat", "hdf5"):
        raise ValueError(f"it has no sheets or named arrays; omit {hint('key', options.key)}.")
    if kind in _LOADERS:
        return kind, read_array(_LOADERS[kind](blob, options.key, log), options, expected, log)
    if kind == "parquet":
        return kind, read_grid(read_parquet(blob), options, expected, log)
    if kind == "xlsx":
        zip_format(blob)
        return kind, read_grid(read_xlsx(blob, options, expected, log), options, expected, log)

    text = decode(blob.read(), options.encoding, log)
    kind = kind or _text_format(text, options, expected)
    if kind == "fasta":
        return kind, read_fasta(text, blob.suffix, options, expected, log)
    if kind == "documents":
        lines = [line for line in text.split("\n") if line.strip()]
        return kind, read_documents(lines, None, options, expected, log)
    grid = read_delimited(text, blob.suffix, options, expected, log)
    return kind, read_grid(grid, options, expected, log)


def _read_files(
    blobs: list[Blob], options: ReadOptions, expected: Expected | None, log: Log
) -> Source:
    names, texts = [blob.name for blob in blobs], []
    for blob in blobs:
        try:
            texts.append(decode(blob.read(), options.encoding, Log()))
        except ValueError as error:
            raise ValueError(f"in {quoted(blob.name)}, {error}") from None
    if options.format is None:
        fits = [dialect.sniff(text, "", options) for text in texts[:3]]
        if all(fit.numeric > 0.5 or (fit.regular == 1 and fit.delimiter == "\t") for fit in fits):
            raise several_files(names)
    elif options.format != "documents":
        raise several_files(names)
    return read_documents(texts, names, options, expected, log)


def _binary_format(blob: Blob, start: bytes) -> str | None:
    for signature, kind in _SIGNATURES.items():
        if start.startswith(signature):
            return kind
    for pattern, what in _FOREIGN.items():
        if re.match(pattern, start):
            raise ValueError(f"it is {what}. Give the data as CSV, xlsx, Parquet or .npy.")
    return zip_format(blob)


def _text_format(text: str, options: ReadOptions, expected: Expected | None) -> str:
    """Tells FASTA, tables and prose apart when the extension does not."""
    if re.match(r"\s*>.*\n[A-Za-z.*-]+[ \t]*(?:\n|$)", text):
        return "fasta"
    if options.vocabulary is not None:
        return "documents"
    if options.delimiter or options.header is not None or text.startswith("sep="):
        return "table"
    fit = dialect.sniff(text, "", options)
    if fit.numeric > 0.5 or (expected is not None and not is_vocabulary(expected)):
        return "table"
    if expected is not None:
        first = set(re.split(r"[\s,;|\"]+", text.partition("\n")[0].lower()))
        headed = len(first.intersection(expected.names or ())) > expected.width / 2
        return "table" if headed and fit.regular == 1 and fit.numeric > 0.15 else "documents"
    if fit.delimiter == WHITESPACE:
        regular = fit.regular >= 0.8 and fit.numeric > 0.15
        regular |= fit.regular == 1 and text.count("\n") >= 20
    else:
        regular = fit.width > 1 and fit.regular >= 0.7 and (fit.words < 2.5 or fit.numeric > 0.15)
    return "table" if regular else "documents"

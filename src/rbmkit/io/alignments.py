"""Aligned sequences: FASTA and A3M, and through Biopython, Stockholm and Clustal."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.io import selection
from rbmkit.io.guards import check_width, parsing, require
from rbmkit.io.options import Expected, ReadOptions, hint, quoted
from rbmkit.io.source import Log, Source

# Each alphabet with its ambiguity codes, of which the first stands for any letter.
_DNA, _RNA = ("-ACGT", "NRYKMSWBDHVX?"), ("-ACGU", "NRYKMSWBDHVX?")
_PROTEIN = ("-ACDEFGHIKLMNPQRSTVWY", "XBZJ?")
# HH-suite's records of structure and consensus, which are no sequences.
_ANNOTATION = re.compile(r"(?:ss|sa|aa)_(?:dssp|pred|conf)\b|Consensus\b|\S*_consensus\b")
_CLUSTAL_TITLE = re.compile(r"\s*(?:CLUSTAL|PROBCONS|MUSCLE|MSAPROBS|Kalign|Biopython)(?!\S)")


def alphabet_of(counts: Mapping[str, int]) -> tuple[str, str]:
    """The letters and ambiguity codes of DNA, RNA or proteins, given how often each is seen."""
    letters = Counter({letter: n for letter, n in counts.items() if letter not in "-?X"})
    n_bases = sum(letters[base] for base in "ACGTUN")
    if n_bases < 0.7 * letters.total() or set(letters) & set("EFILPQ"):
        return _PROTEIN
    return _RNA if letters["U"] > letters["T"] else _DNA


def read_alignment(
    text: str, kind: str, options: ReadOptions, expected: Expected | None, log: Log
) -> Source:
    if kind in ("fasta", "a3m"):
        names, sequences = _fasta(text, log, is_a3m=kind == "a3m")
    else:
        names, sequences = _interleaved(text, kind)
    if stray := re.search(r"[^A-Za-z.*?~-]", joined := "".join(sequences)):
        name = names[stray.start() // len(sequences[0])]
        raise ValueError(f"{quoted(stray[0])} in sequence {quoted(name)} is not a sequence letter.")
    letters = np.frombuffer(joined.encode(), np.uint8).reshape(len(names), -1)
    if kind == "stockholm":
        letters = _without_insertions(letters, log)
    check_width(letters.shape[1])
    plain = letters.tobytes().upper().replace(b".", b"-").replace(b"~", b"-")
    letters = np.frombuffer(plain, np.uint8).reshape(letters.shape)

    seen = {chr(code): int(n) for code, n in enumerate(np.bincount(letters.ravel())) if n}
    known = Counter(x for labels in (expected.labels.values() if expected else ()) for x in labels)
    alphabet, codes = alphabet_of(known or seen)
    unknown = set(codes) - set(known)
    if options.missing_words is not None:
        unknown = {word.upper() for word in options.missing_words}
    categories = sorted({*alphabet, *seen} - unknown)
    log.note(f"Read {len(names):,} aligned sequences over the letters {''.join(categories)}.")
    if gaps := sorted(unknown.intersection(seen)):
        log.warn(
            f"Read {', '.join(gaps)} as missing; to keep every letter, pass "
            f"{hint('missing', [''])}."
        )

    sites = [f"site{number}" for number in range(1, letters.shape[1] + 1)]
    # Sites are places, so a longer alignment is another alignment, not one with extras.
    if expected and set(sites[: expected.width]) == set(expected.names or ()):
        selection.check_count(len(selection.chosen(sites, options)), expected)
    picked, labels = selection.pick(sites, options, expected, log, named=False)
    places = np.array(
        [categories.index(x) if x in categories else -1 for x in map(chr, range(128))], np.int8
    )
    return Source(
        categorical_frame(
            places[letters[:, picked]], pd.CategoricalDtype(categories), labels, names
        )
    )


def categorical_frame(codes: NDArray[Any], dtype: Any, names: list[str], rows: list[str]) -> Any:
    """Columns that share their categories; a code of -1 is a gap."""
    columns = (
        pd.Categorical.from_codes(column, dtype=dtype, validate=False) for column in codes.T.copy()
    )
    return pd.DataFrame(
        dict(zip(names, columns, strict=True)), pd.Index(rows, name="id"), copy=False
    )


def _fasta(text: str, log: Log, *, is_a3m: bool) -> tuple[list[str], list[str]]:
    records: list[tuple[int, str, list[str]]] = []
    is_annotation, n_annotations = False, 0
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line.startswith(">"):
            name = line.lstrip(">").strip()
            is_annotation = bool(_ANNOTATION.match(name)) and (is_a3m or name[2:3] == "_")
            n_annotations += is_annotation
            records += [] if is_annotation else [(number, name, [])]
        elif line and not is_annotation and not line.startswith((";", "#", "```")):
            if not records:
                raise ValueError(f"line {number} comes before any name; FASTA starts with '>'.")
            if stray := re.search(r"[^A-Za-z.*?~ \t-]", line):
                raise ValueError(f"line {number}: {quoted(stray[0])} is not a sequence letter.")
            records[-1][2].append(re.sub(r"[a-z. \t]" if is_a3m else r"[ \t]", "", line))
    if n_annotations:
        log.note(f"Passed over records of structure or consensus: {n_annotations:,}.")
    sequences = ["".join(pieces) for *_, pieces in records]
    if not any(sequences):
        raise ValueError("it holds no sequences.")
    width = Counter(map(len, filter(None, sequences))).most_common(1)[0][0]
    for (number, name, _), sequence in zip(records, sequences, strict=True):
        if len(sequence) != width:
            raise ValueError(
                f"line {number}: sequence {quoted(name)} has {len(sequence)} letters where others "
                f"have {width}. Align the sequences first; if lower case marks insertions, pass "
                f"{hint('format', 'a3m')}."
            )
    return [name for _, name, _ in records], sequences


def _interleaved(text: str, kind: str) -> tuple[list[str], list[str]]:
    reader = require("Bio.AlignIO")
    if kind == "stockholm":
        if not text.rstrip().endswith("//"):
            raise ValueError("it is cut off: a Stockholm alignment ends with //.")
        text = re.sub(r"(?m)^#=G.*\n", "", text)  # Annotations, which are not needed.
    elif _CLUSTAL_TITLE.match(text.rstrip().rpartition("\n")[2]):  # Biopython would never return.
        raise ValueError("it is cut off: no sequences follow its title.")
    with parsing(f"a {kind.title()} alignment"):
        alignment, *others = reader.parse(io.StringIO(text.lstrip()), kind)
    if others:
        raise ValueError(f"it holds {len(others) + 1:,} alignments. Save each in its own file.")
    return [record.id for record in alignment], [str(record.seq) for record in alignment]


def _without_insertions(letters: NDArray[Any], log: Log) -> NDArray[Any]:
    """HMMER and Pfam's full alignments give insertions columns of their own, in lower case."""
    has_lower, has_upper = (((letters >= a) & (letters < a + 26)).any(axis=0) for a in b"aA")
    inserted = has_lower & ~has_upper
    if not (inserted.any() and has_upper.any()):
        return letters
    log.warn(f"Left out columns of insertions, which are in lower case: {inserted.sum():,}.")
    return letters[:, ~inserted]


def write_fasta(data: Any, stream: IO[bytes]) -> None:
    frame = pd.DataFrame(data)
    letters, gaps = frame.to_numpy(dtype=object, copy=True), frame.isna().to_numpy()
    counts = Counter(letters[~gaps])
    for letter in counts:
        if not (isinstance(letter, str) and re.fullmatch(r"[A-Za-z.*?-]", letter)):
            raise ValueError(f"FASTA holds one letter a column, not {quoted(letter)}. Write .csv.")
    counts.update(map(str, getattr(frame.dtypes.iloc[0], "categories", ())))
    letters[gaps] = alphabet_of(counts)[1][0]
    for number, (label, row) in enumerate(zip(frame.index, letters, strict=True), start=1):
        name = re.sub(r"[\r\n]", " ", label) if isinstance(label, str) else f"sequence{number}"
        stream.write(f">{name}\n{''.join(row)}\n".encode())

"""People by variants: VCF through cyvcf2, and PLINK's .bed through bed-reader and its .raw.

A dosage counts the alleles that are not the reference. A variant is named CHROM:POS:REF:ALT, so a
model knows where its variants lie, and does not take another file's alleles the wrong way round.
"""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.io import selection
from rbmkit.io.alignments import categorical_frame
from rbmkit.io.containers import Blob
from rbmkit.io.guards import Refusal, check_size, check_width, parsing, require
from rbmkit.io.options import Expected, ReadOptions, quoted
from rbmkit.io.source import Log, Source
from rbmkit.io.table.columns import Columns
from rbmkit.io.table.layout import Grid

PEDIGREE = ("FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE")
_DOSAGE = pd.CategoricalDtype([0, 1, 2], ordered=True)
_VARIANT = re.compile(r"(\S+?):(\d+):([^\s:]+):(\S+?)(?:\.\d+_*)?")
_FIXED = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"


def read_vcf(text: bytes, options: ReadOptions, expected: Expected | None, log: Log) -> Source:
    cyvcf2 = require("cyvcf2")
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    text = re.sub(rb"\n\s*\n", b"\n", text.lstrip())
    names = _variant_names(text)
    with Blob("", text).on_disk() as path, parsing("a VCF file"):
        file = cyvcf2.VCF(str(path))
        if not file.samples or not names:
            raise Refusal("it holds no genotypes: it lists no people, or no variants.")
        dosages = np.empty((len(file.samples), len(names)), np.int8, order="F")
        for name, dosage, variant in zip(names, dosages.T, file, strict=True):
            if "GT" not in variant.FORMAT:
                raise Refusal(f"variant {quoted(name)} has no genotypes (GT). Call them first.")
            alleles = variant.genotype.array()[:, :-1]  # -1 is no call, and -2 pads a haploid one.
            if alleles.shape[1] > 2:
                raise Refusal(f"variant {quoted(name)} is polyploid, and dosages are 0, 1 or 2.")
            first, last = alleles[:, 0], np.where(alleles[:, -1] == -2, *alleles[:, [0, -1]].T)
            dosage[:] = np.where((first < 0) | (last < 0), -1, np.sign(first) + np.sign(last))
    if n_merged := sum("," in name for name in names):
        log.warn(
            f"Counted all other alleles as one at variants that have several: {n_merged:,}. To "
            "tell them apart, split them first with bcftools norm -m-."
        )
    return replace(_source(dosages, names, list(file.samples), options, expected, log), vcf=text)


def _variant_names(text: bytes) -> list[str]:
    names, width = [], None
    for number, line in enumerate(io.BytesIO(text), start=1):
        if line.startswith(b"#"):
            width = line.count(b"\t")
        elif line.count(b"\t") != width or width < 7:  # htslib would pass over extra cells.
            raise ValueError(f"line {number} does not have the header's number of tabs. Mend it.")
        else:
            chromosome, position, _, reference, others, _ = line.split(b"\t", 5)
            names.append(b":".join([chromosome, position, reference, others]).decode())
    check_width(len(names))
    return names


def read_bed(blob: Blob, options: ReadOptions, expected: Expected | None, log: Log) -> Source:
    reader, path = require("bed_reader"), blob.content
    if not (
        isinstance(path, Path) and all(path.with_suffix(x).is_file() for x in (".bim", ".fam"))
    ):
        raise ValueError("a PLINK .bed needs its .bim and .fam beside it, all three unpacked.")
    with parsing("a PLINK .bed file"), reader.open_bed(path.absolute(), num_threads=1) as bed:
        check_width(bed.sid_count)
        check_size(bed.iid_count * bed.sid_count)
        dosages = np.maximum(bed.read(dtype="int8"), -1)
        # PLINK's first allele is the one counted, which it writes as ALT.
        parts = zip(bed.chromosome, bed.bp_position, bed.allele_2, bed.allele_1, strict=True)
        names, people = [":".join(map(str, part)) for part in parts], bed.iid.tolist()
    return _source(dosages, names, people, options, expected, log)


def read_raw(grid: Grid, options: ReadOptions, expected: Expected | None, log: Log) -> Source:
    """PLINK's --recode A: a table whose first columns describe the people."""
    header = [name.lstrip("#") for name in grid.header or ()]
    if "IID" not in header[:2] or "PHENOTYPE" not in header[:7]:
        raise ValueError(f"a PLINK .raw file starts with the names {' '.join(PEDIGREE)}.")
    columns, n_leading = Columns(grid, options, expected, log), header.index("PHENOTYPE") + 1
    people = columns.cells(header.index("IID"))
    if options.columns is None and not (expected and expected.names):
        columns.options = replace(options, columns=range(n_leading, len(header)))
    source = columns.source()
    frame = source.data.set_axis(pd.Index(list(people.counts), name="id")[people.codes])
    if all(dtype.kind in "if" for dtype in frame.dtypes):
        codes = np.nan_to_num(frame.to_numpy(np.float32), nan=-1)
        if np.isin(codes, (-1, 0, 1, 2)).all() and not (frame.min() < 0).any():
            frame = categorical_frame(
                codes.astype(np.int8), _DOSAGE, list(frame), list(frame.index)
            )
    log.note(f"Read PLINK's dosages of {len(frame):,} people.")
    return replace(source, data=frame)


def _source(
    dosages: NDArray[Any],
    names: list[str],
    people: list[str],
    options: ReadOptions,
    expected: Expected | None,
    log: Log,
) -> Source:
    log.note(f"Read the dosages of {len(people):,} people at {len(names):,} variants.")
    names = selection.unique_names(names, None, log)
    picked, labels = selection.pick(names, options, expected, log, named=True)
    return Source(categorical_frame(dosages[:, picked], _DOSAGE, labels, people))


def _dosages(frame: pd.DataFrame) -> NDArray[Any]:
    """Whole dosages with -1 for a gap, a variant in each row."""
    for name in frame:
        if not _VARIANT.fullmatch(str(name)):
            raise ValueError(
                f"VCF needs columns named CHROM:POS:REF:ALT, as those of a VCF or a .bed are, not "
                f"{quoted(name)}. Write .csv."
            )
    values = frame.astype(object).where(frame.notna(), -1).to_numpy().T
    if not np.isin(values, (-1, 0, 1, 2)).all():
        raise ValueError("VCF holds dosages of 0, 1 or 2, not means. Write .csv.")
    return np.asarray(values, np.int8)


def write_vcf(data: Any, stream: IO[bytes]) -> None:
    frame = pd.DataFrame(data)
    dosages = _dosages(frame)
    variants = [match.groups() for match in map(_VARIANT.fullmatch, frame) if match]
    people = [
        re.sub(r"[\t\r\n]", " ", name) if isinstance(name, str) else f"sample{number}"
        for number, name in enumerate(frame.index, start=1)
    ]
    header = [
        "##fileformat=VCFv4.2",
        *(f"##contig=<ID={name}>" for name in dict.fromkeys(parts[0] for parts in variants)),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join([_FIXED, *selection.unique_names(people, None, Log())]),
    ]
    stream.write("".join(f"{line}\n" for line in header).encode())
    calls = np.array(["0/0", "0/1", "1/1", "./."])
    for (chromosome, position, *alleles), by_person in zip(variants, dosages, strict=True):
        fields = [chromosome, position, ".", *alleles, ".", ".", ".", "GT", *calls[by_person]]
        stream.write(("\t".join(fields) + "\n").encode())


def fill_vcf(text: bytes, filled: pd.DataFrame, stream: IO[bytes]) -> None:
    """Writes a VCF back with nothing changed but its missing calls."""
    dosages = dict(zip(filled, _dosages(filled), strict=True))
    names = iter(selection.unique_names(_variant_names(text), None, Log()))
    for line in io.BytesIO(text):
        if not line.startswith(b"#") and (by_person := dosages.get(next(names))) is not None:
            fields = line.decode().removesuffix("\n").split("\t")
            calls = [field.partition(":")[0] for field in fields[9:]]
            # A lone dot is any missing call, unless others at this variant are haploid.
            is_haploid = any(map(str.isdigit, calls)) and not re.search("[/|]", "".join(calls))
            for person, (call, dosage) in enumerate(zip(calls, by_person, strict=True)):
                if "." in call and dosage >= 0:
                    filling = _call(call, dosage, is_haploid=is_haploid)
                    fields[9 + person] = filling + fields[9 + person][len(call) :]
            line = ("\t".join(fields) + "\n").encode()
        stream.write(line)


def _call(missing: str, dosage: int, *, is_haploid: bool) -> str:
    if known := re.search(r"\d+", missing):  # Half a call keeps its half.
        return missing.replace(".", str(int(dosage > (known[0] != "0"))))
    return str(int(dosage > 0)) if is_haploid else ("0/0", "0/1", "1/1")[dosage]

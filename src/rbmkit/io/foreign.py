"""Formats that rbmkit knows by sight and does not read, so that none passes for text."""

import re

_TABLE = "Give the data as CSV, xlsx, Parquet or .npy"
_ALIGNMENT = "Give aligned sequences as FASTA, A3M, Stockholm or Clustal"
_GENOTYPES = "Give genotypes as VCF, or as PLINK's .bed or .raw"
_ARCHIVE = "Unpack it first, or use zip, gzip, bzip2 or xz"
# For each: how its content starts, its extensions, and what to do.
_FORMATS: dict[str, tuple[bytes, str, str]] = {
    "a pickle, which could run code and is never loaded": (rb"\x80[\x02-\x05]", "", _TABLE),
    "an old or password-protected Excel workbook": (rb"\xd0\xcf\x11\xe0", "", _TABLE),
    "a PDF or a picture": (rb"%PDF|\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*", "", _TABLE),
    "a model file": (rb'(?s).{4}\0{4}\{"', "", _TABLE),
    "HTML or XML": (rb"(?i)\s*<(?:!doctype|html|table|\?xml)", ".html .htm .xml", _TABLE),
    "JSON": (rb'\s*(?:\{\s*"|\[\s*(?:[\[{]|["\d-][^\]\n]*,))', ".json .jsonl .ndjson", _TABLE),
    "YAML or TOML": (rb"%YAML", ".yaml .yml .toml", _TABLE),
    "RTF": (rb"\{\\rtf", "", _TABLE),
    "ARFF": (rb"(?i)(?:%.*\s+)*+@relation", ".arff", _TABLE),
    "in LIBSVM's format": (
        rb"(?:[+-]?[\d.]+(?: qid:\d+)?(?: \d+:\S+){2,} *\r?\n){2}",
        ".libsvm .svmlight",
        _TABLE,
    ),
    "SQL or an SQLite database": (rb"SQLite format 3", ".sql", _TABLE),
    "an Arrow, ORC or Avro file": (rb"ARROW1|FEA1|Obj\x01", ".feather .orc .avro", _TABLE),
    "a file of R's": (rb"RD[XA]\d\n|X\n\0\0", ".rds .rda .rdata", _TABLE),
    "a file of SPSS, Stata or SAS": (rb"\$FL[23]|<stata_dta>", ".sav .dta .sas7bdat .xpt", _TABLE),
    "classic NetCDF": (rb"CDF[\x01\x02\x05]", "", _TABLE),
    "a tar archive": (rb"(?s).{257}ustar(?:\0|  )", "", _ARCHIVE),
    "a 7z, RAR or Zstandard archive": (rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd", "", _ARCHIVE),
    "FASTQ": (rb"@.*\n[A-Za-z.]+\r?\n\+", ".fastq .fq", _ALIGNMENT),
    "SAM, BAM or CRAM": (rb"@(?:HD|SQ)\t|BAM\x01|CRAM[\x01-\x04]", ".sam", _ALIGNMENT),
    "GenBank, EMBL or UniProt": (rb"LOCUS {5,}\S|ID   \S.*;", ".gb .gbk .gbff .embl", _ALIGNMENT),
    "NEXUS or Newick": (rb"(?i)#nexus|\({2,}[\w'.-]+[:,]", ".nex .nexus .nwk .newick", _ALIGNMENT),
    "PHYLIP": (rb" *\d+ +\d+ *\r?\n\S+ +[A-Z?-]{10}", ".phy .phylip", _ALIGNMENT),
    "MSF, MAF or PIR": (rb"!![AN]A_MULTIPLE|PileUp\s|##maf|>[PFDR][1LC];", ".msf .pir", _ALIGNMENT),
    "a profile HMM": (rb"HMMER\d|HHsearch \d", ".hmm .hhm", _ALIGNMENT),
    "a PDB or mmCIF structure": (
        rb"HEADER {4}\S|ATOM +\d+ +\w+ +[A-Z]{3} |data_\S+\s+[#_]",
        ".pdb .cif",
        _ALIGNMENT,
    ),
    "GFF or GTF": (rb"##gff-version", ".gff .gff3 .gtf", _TABLE),
    "BCF, BGEN or another of PLINK's formats": (
        rb"BCF\x02|\x6c\x1b[\x02-\x11]",
        ".bgen .pgen .ped .tped",
        _GENOTYPES,
    ),
}


def refuse_foreign(start: bytes, suffix: str = "") -> None:
    for what, (pattern, suffixes, advice) in _FORMATS.items():
        if re.match(pattern, start) or suffix in suffixes.split():
            raise ValueError(f"it is {what}. {advice}.")

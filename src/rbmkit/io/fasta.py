"""Aligned sequences in FASTA, A2M or A3M."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from rbmkit.io import selection
from rbmkit.io.guards import check_width
from rbmkit.io.options import Expected, ReadOptions, hint, quoted
from rbmkit.io.source import Log, Source

_NUCLEOTIDES = frozenset("ACGTUN-?X")


def unknown_letter(alphabet: Collection[str]) -> str:
    """N among nucleotides; X among amino acids, where N is asparagine."""
    return "N" if _NUCLEOTIDES.issuperset(alphabet) else "X"


def read_fasta(
    text: str, suffix: str, options: ReadOptions, expected: Expected | None, log: Log
) -> Source:
    names, sequences = _records(text, without_insertions=suffix in (".a2m", ".a3m"))
    letters = np.frombuffer("".join(sequences).encode(), np.uint8).reshape(len(names), -1)
    counts = np.bincount(letters.ravel())
    seen = {chr(code) for code in np.flatnonzero(counts)}
    if options.missing_words is not None:
        unknown = {word.upper() for word in options.missing_words}
    elif expected is not None and expected.labels:
        known = set().union(*expected.labels.values())
        unknown = {"?", "X", unknown_letter(known)} - known
    else:
        # A few ambiguity codes do not make a nucleotide alignment a protein one.
        common = {letter for letter in seen if counts[ord(letter)] > letters.size / 200}
        unknown = {"?", "X", unknown_letter(common)}
    alphabet = sorted(seen - unknown)
    log.note(f"Read {len(names):,} aligned sequences over the letters {''.join(alphabet)}.")
    if seen & unknown:
        log.warn(
            f"Read {', '.join(sorted(seen & unknown))} as missing; to keep every letter, pass "
            f"{hint('missing', [''])}."
        )
    codes = np.full(128, -1, np.int8)
    codes[[ord(letter) for letter in alphabet]] = np.arange(len(alphabet))

    sites = [f"site{number}" for number in range(1, letters.shape[1] + 1)]
    picked = selection.chosen(sites, options)
    labels = [sites[position] for position in picked]
    if expected is not None:
        # Sites are places, so a longer alignment is another alignment, not one with extras.
        if len(picked) != expected.width and set(sites[: expected.width]) == set(
            expected.names or ()
        ):
            selection.check_count(len(picked), expected)
        picked = selection.for_model(sites, picked, expected, log, named=False) or picked
        selection.check_count(len(picked), expected)
        labels = list(expected.names or labels)
    dtype = pd.CategoricalDtype(alphabet)
    columns = {
        label: pd.Categorical.from_codes(codes[letters[:, position]], dtype=dtype)
        for label, position in zip(labels, picked, strict=True)
    }
    return Source(pd.DataFrame(columns, index=pd.Index(names, name="id")))


def _records(text: str, *, without_insertions: bool) -> tuple[list[str], list[str]]:
    names: list[str] = []
    starts: list[int] = []
    pieces: list[list[str]] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line.startswith(">"):
            names.append(line.lstrip(">").strip())
            starts.append(number)
            pieces.append([])
        elif line and not line.startswith((";", "#", "```")):
            if not names:
                raise ValueError(f"line {number} comes before any name; FASTA starts with '>'.")
            if stray := re.search(r"[^A-Za-z.*?~ \t-]", line):
                raise ValueError(f"line {number}: {quoted(stray[0])} is not a sequence letter.")
            pieces[-1].append(re.sub(r"[a-z. \t]" if without_insertions else r"[ \t]", "", line))
    sequences = ["".join(piece).upper().replace(".", "-").replace("~", "-") for piece in pieces]
    if not any(sequences):
        raise ValueError("it holds no sequences.")
    width = Counter(len(sequence) for sequence in sequences if sequence).most_common(1)[0][0]
    check_width(width)
    for name, start, sequence in zip(names, starts, sequences, strict=True):
        if len(sequence) != width:
            raise ValueError(
                f"line {start}: sequence {quoted(name)} has {len(sequence)} letters where others "
                f"have {width}. Align the sequences first; if lower case marks insertions, name "
                "the file .a3m."
            )
    return names, sequences

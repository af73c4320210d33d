"""The arguments and flags that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from rbmkit.io import ReadOptions

Command = Callable[..., None]

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
DataPath = Annotated[
    Path, Argument(metavar="DATA", help="A data file, archive or folder; - for standard input.")
]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        help="A .csv, .tsv, .xlsx, .parquet, .npy, .npz, .fasta or .vcf file. Default: standard "
        "output.",
    ),
]
Escape = Annotated[bool, Option(help="In CSV, put ' before text that a spreadsheet would run.")]
Device = Annotated[str, Option(metavar="NAME", help="A torch device, such as cuda.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same result.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Reweight = Annotated[
    bool, Option("--reweight", help="Down-weight rows that are 80% identical to others.")
]


def with_groups(**groups: type) -> Callable[[Command], Command]:
    """Gives a command a flag for each field of each dataclass, and hands it the instances."""
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> None:
            gathered = {
                name: group(**{field: given.pop(field) for field in members[name]})
                for name, group in groups.items()
            }
            command(**given, **gathered)

        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for name, declared in inspect.signature(command).parameters.items()
            for parameter in (members[name].values() if name in groups else [declared])
        ]
        gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathering.__annotations__ = {flag.name: flag.annotation for flag in parameters}
        return gathering

    return decorate


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


@dataclass(kw_only=True)
class ReadFlags:
    format: Annotated[
        str | None,
        _text(
            "NAME",
            "table, xlsx, parquet, npy, npz, mtx, mat, hdf5, 10x, fasta, a3m, stockholm, clustal, "
            "vcf, raw, bed or documents.",
        ),
    ] = None
    member: Annotated[str | None, _text("NAME", "The file to read in a zip or a folder.")] = None
    key: Annotated[str | None, _text("NAME", "The sheet or the array to read.")] = None
    encoding: Annotated[str | None, _text("NAME", "The text's encoding, such as cp1251.")] = None
    delimiter: Annotated[str | None, _text("CHAR", "The separator, or tab or space.")] = None
    decimal: Annotated[str | None, _text("CHAR", "The decimal mark: . or ,")] = None
    header: Annotated[bool | None, Option(help="Whether the table has column names.")] = None
    header_line: Annotated[
        int | None, Option(min=1, metavar="N", help="The line of the column names, from 1.")
    ] = None
    skip: Annotated[list[str] | None, _text("LINES", "Lines to pass over, such as 1,2.")] = None
    missing: Annotated[list[str] | None, _text("WORDS", "Spellings of a gap, such as -999.")] = None
    columns: Annotated[
        list[str] | None, _text("COLUMNS", "Columns to keep, by name or by place from 0.")
    ] = None
    drop: Annotated[list[str] | None, _text("COLUMNS", "Columns to leave out.")] = None
    text: Annotated[list[str] | None, _text("COLUMNS", "Columns whose numbers are labels.")] = None
    vocabulary: Annotated[
        str | None, _text("N|WORDS", "How many words to keep from documents (2000), or which.")
    ] = None
    transpose: Annotated[
        bool, Option("--transpose", help="The examples are the file's columns.")
    ] = False
    pivot: Annotated[
        str | None,
        _text("ROW,COLUMN,VALUE", "Make a sparse matrix of a long table, such as of ratings."),
    ] = None

    def refuse_all(self, reason: str) -> None:
        for name, value in vars(self).items():
            if value is not None and (value or name != "transpose"):
                raise ValueError(f"--{name.replace('_', '-')} does not apply to {reason}.")

    def options(self) -> "ReadOptions":
        from rbmkit.io import ReadOptions

        if self.header is False and self.header_line:
            raise ValueError("Give either --no-header or --header-line, not both.")
        lines = _split(self.skip)
        if not all(map(str.isdecimal, lines)):
            raise ValueError(f"--skip takes line numbers such as 1,2, not {','.join(lines)!r}.")
        for word in self.missing or ():
            if re.fullmatch(r"-?\d+,\d+", word):
                raise ValueError(
                    f"--missing {word} may be one number or two. Write {word.replace(',', '.')}, "
                    "or repeat the flag for each."
                )
        words = self.vocabulary
        return ReadOptions(
            format=self.format,
            member=self.member,
            key=self.key,
            encoding=self.encoding,
            delimiter=self.delimiter,
            decimal=self.decimal,
            header=self.header_line or self.header,
            skip=[int(line) for line in lines],
            missing=_split(self.missing) or None,
            # The reader splits these, since only it knows whether a comma is part of a name.
            columns=self.columns,
            drop=self.drop or (),
            text=self.text or (),
            vocabulary=words and (int(words) if words.isdecimal() else _split([words])),
            transpose=self.transpose,
            pivot=self.pivot,
        )


def _split(given: list[str] | None) -> list[str]:
    return [piece.strip() for item in given or () for piece in item.split(",")]

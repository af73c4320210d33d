"""rbmkit mutate"""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rbmkit.cli import console
from rbmkit.cli.flags import Device, Escape, ModelPath, Output, ReadFlags, with_groups

# A dot among capitals is an alignment's gap; before small letters, it starts an extension.
_LETTERS = re.compile(r"[A-Z0-9.*-]{2,}|[a-z0-9-]{2,}")


@with_groups(reading=ReadFlags)
def mutate(
    model: ModelPath,
    sequence: Annotated[
        str, Argument(metavar="SEQUENCE", help="One letter a site, or a file of sequences.")
    ],
    *,
    output: Output = None,
    name: Annotated[
        str | None,
        Option("--id", metavar="NAME", help="The record to use. Default: the first."),
    ] = None,
    device: Device = "cpu",
    escape_formulas: Escape = True,
    reading: ReadFlags,
) -> None:
    """Give the change in log-probability for every letter at every site of a sequence."""
    from rbmkit.cli import files

    is_file = os.path.exists(sequence) or not _LETTERS.fullmatch(sequence)  # noqa: PTH110
    files.check_output(output, model, *([Path(sequence)] if is_file else []))
    fitted = files.load_model(model, device, to="mutation_effects")
    if is_file:
        wild_type = _record(files.read_for(fitted, Path(sequence), reading).data, name, sequence)
    elif name is not None:
        raise ValueError("--id applies only when SEQUENCE is a file.")
    else:
        reading.refuse_all("a sequence given as letters")
        wild_type = sequence
    files.write(fitted.mutation_effects(wild_type), output, escape_formulas=escape_formulas)


def _record(rows: Any, name: str | None, path: str) -> Any:
    has_names = hasattr(rows, "iloc") and rows.index.name is not None
    names, at = list(map(str, rows.index)) if has_names else [], 0
    if name is not None:
        if name not in names:
            raise ValueError(f"{path} has no sequence called {name!r} (--id).")
        at = names.index(name)
    if rows.shape[0] > 1:
        console.note(f"Mutating {names[at] if names else 'the first row'}.")
    if hasattr(rows, "iloc"):
        return rows.iloc[[at]]
    row = rows[at : at + 1]
    return (row.toarray() if hasattr(row, "toarray") else row)[0].tolist()

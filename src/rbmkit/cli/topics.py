"""rbmkit topics"""

from typing import Annotated

from typer import Option

from rbmkit.cli.flags import Escape, ModelPath, Output


def topics(
    model: ModelPath,
    *,
    output: Output = None,
    top: Annotated[int, Option(min=1, metavar="N", help="Names to list for each unit.")] = 10,
    escape_formulas: Escape = True,
) -> None:
    """List the words, or other columns, that each hidden unit weighs most."""
    import pandas as pd

    from rbmkit.cli import files

    files.check_output(output, model)
    table = pd.DataFrame(files.load_model(model, to="topics").topics(top)).rename_axis("unit")
    table.columns = [f"top{rank + 1}" for rank in table.columns]
    files.write(table, output, escape_formulas=escape_formulas)

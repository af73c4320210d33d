"""rbmkit sample"""

from typing import Annotated, Any

from typer import Option

from rbmkit.cli.flags import Device, Escape, ModelPath, Output, Seed


def sample(
    model: ModelPath,
    *,
    n_samples: Annotated[int, Option("-n", min=1, metavar="N", help="How many rows to draw.")],
    output: Output = None,
    method: Annotated[
        str, Option(metavar="NAME", help="gibbs, or tempering, which crosses between modes.")
    ] = "gibbs",
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Sweeps of burn-in. Default: measured.")
    ] = None,
    mean: Annotated[
        bool, Option("--mean", help="Give each sample's mean given its hidden units.")
    ] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    escape_formulas: Escape = True,
) -> None:
    """Draw new rows, with the training data's columns, units and labels."""
    from rbmkit.cli import files
    from rbmkit.estimators.memory import check_sampling
    from rbmkit.io.writers import check_writable

    files.check_output(output, model)
    fitted = files.load_model(model, device, to="sample")
    check_sampling(n_samples, fitted.n_features_in_, device)
    typical = fitted._decode(fitted._fitted.moments.mean[None], snap=True)
    check_writable(output, typical, n_rows=n_samples)
    rows = fitted.sample(
        n_samples, method=method, n_steps=steps or "auto", mean=mean, random_state=seed
    )
    if not mean and hasattr(rows, "dtypes"):
        rows = _with_integers(rows, fitted._fitted.encoding)
    files.write(rows, output, escape_formulas=escape_formulas)


def _with_integers(rows: Any, encoding: Any) -> Any:
    """A gap in training made floats of a column of whole numbers, which would be written 1.0."""
    columns = encoding.to_state()
    is_whole = columns["is_whole"] | [kind != "gaussian" for kind in encoding.kinds]
    floats = rows.loc[:, is_whole & ~columns["is_grey"]].select_dtypes("float")
    is_exact = ((floats % 1 == 0) & (floats.abs() < 2**53)).all()
    return rows.astype(dict.fromkeys(floats.columns[is_exact], "int64"))

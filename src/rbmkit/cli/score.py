"""rbmkit score"""

from typing import Annotated, Any

from typer import Option

from rbmkit.cli import console
from rbmkit.cli.flags import (
    DataPath,
    Device,
    Escape,
    ModelPath,
    Output,
    ReadFlags,
    Seed,
    with_groups,
)


@with_groups(reading=ReadFlags)
def score(
    model: ModelPath,
    data: DataPath,
    *,
    output: Output = None,
    method: Annotated[
        str, Option(metavar="NAME", help="How to find log Z: auto, exact or ais.")
    ] = "auto",
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Temperatures of the annealing.")
    ] = None,
    chains: Annotated[int, Option(min=2, metavar="N", help="Chains of the annealing.")] = 100,
    pseudo: Annotated[bool, Option(help="Add the pseudo-likelihood where it is defined.")] = True,
    seed: Seed = 0,
    device: Device = "cpu",
    escape_formulas: Escape = True,
    reading: ReadFlags,
) -> None:
    """Give each row's log-likelihood in nats, and its pseudo-likelihood where that is defined."""
    import pandas as pd

    from rbmkit.cli import files
    from rbmkit.estimators.memory import check_annealing

    files.check_output(output, model, data, numeric=True)
    fitted = files.load_model(model, device, to="score_samples")
    check_annealing(chains, steps or 0, fitted.n_features_in_ + fitted.n_components, device)
    source = files.read_for(fitted, data, reading)
    fitted._rows(source.data, fitted._fitted.machine).moments()  # Finds bad cells before log Z.
    log_z = fitted.log_partition(
        method=method, n_chains=chains, n_steps=steps or "auto", random_state=seed
    )
    console.note(f"log Z = {describe_log_partition(log_z)}.")
    scores = {"log_likelihood": fitted.score_samples(source.data)}
    if pseudo and "gaussian" not in fitted.visible_:
        try:
            scores["pseudo_likelihood"] = fitted.pseudo_likelihood(source.data)
        except ValueError:
            console.note("No pseudo-likelihood: some rows have gaps or grey levels.")
    for name, values in scores.items():
        console.note(f"Mean {name.replace('_', '-')}: {values.mean():.3f} nats a row.")
    table = pd.DataFrame(scores, files.row_names(source))
    files.write(table, output, escape_formulas=escape_formulas)


def describe_log_partition(log_z: Any) -> str:
    if log_z.method == "exact":
        return f"{log_z.value:.3f} (exact)"
    return (
        f"{log_z.value:.3f} +/- {log_z.stderr:.3f} (annealed: {log_z.forward:.3f} up, "
        f"{log_z.reverse:.3f} down)"
    )

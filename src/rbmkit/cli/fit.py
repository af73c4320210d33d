"""rbmkit fit"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from rbmkit.cli import console
from rbmkit.cli.flags import DataPath, Device, ReadFlags, Seed, with_groups
from rbmkit.cli.training_flags import FLAG_OF, Kind, ModelFlags, PatchFlags


@with_groups(training=ModelFlags, patches=PatchFlags, reading=ReadFlags)
def fit(
    data: DataPath,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[Kind, Option(help="The kind of model.")] = Kind.RBM,
    training: ModelFlags,
    validation: Annotated[
        Path | None, Option(help="Rows to score as training goes, and to stop early on.")
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COLUMN", help="A column that holds each row's weight.")
    ] = None,
    reweight: Annotated[
        bool, Option("--reweight", help="Down-weight rows that are 80% identical to others.")
    ] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint.")] = False,
    checkpoint_seconds: Annotated[
        float, Option(min=0, metavar="X", help="The time between checkpoints.")
    ] = 60,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
    patches: PatchFlags,
    reading: ReadFlags,
) -> None:
    """Train a model on a data file, or on a folder of PNG or JPEG images.

    Settings with no default shown are sized to the data. While it trains, the run is saved to
    OUTPUT.checkpoint; OUTPUT itself is written only at the end.
    """
    from rbmkit.cli import files
    from rbmkit.data.images import is_image_folder

    files.protect(output, data, validation)
    checkpoint = _checked_checkpoint(output, resume=resume)
    rbm = training.estimator(model, random_state=seed, device=device, verbose=int(not quiet))
    run = {"checkpoint": checkpoint, "checkpoint_seconds": checkpoint_seconds, "resume": resume}
    if reading.format is None and reading.member is None and is_image_folder(data):
        from rbmkit import PatchFeatures

        for flag, value in (
            ("--validation", validation),
            ("--weights", weights),
            ("--reweight", reweight),
            ("--visible", training.visible),
            ("--resume", resume),
        ):
            if value:
                raise ValueError(f"{flag} does not apply to a folder of images.")
        estimator = PatchFeatures(rbm, random_state=seed, **patches.given())
        rows, run = files.read_folder(data, reading), {}
    else:
        for name in patches.given():
            raise ValueError(f"{FLAG_OF[name]} applies only to a folder of PNG or JPEG images.")
        estimator = rbm
        rows, run["sample_weight"] = _weighted_rows(data, reading, weights, reweight=reweight)
        if training.visible:
            rbm.set_params(visible=training.visible_for(rows))
        _, encoding, _ = rbm._design(rows, run["sample_weight"])
        console.note(f"Read {rows.shape[0]:,} rows of {rows.shape[1]:,} columns:")
        for line in encoding.describe():
            console.note(f"  {line}")
        if validation is not None:
            console.note(f"Validation rows, from {validation}:")
            options = replace(reading.options(), skip=())
            run["X_val"] = files.read(validation, options, files.expected_by(encoding)).data
    with _saying_how_to_resume(checkpoint):
        estimator.fit(rows, **run)
    _save(estimator, output, checkpoint)


def _checked_checkpoint(output: Path, *, resume: bool) -> Path | None:
    """Refuses now whatever would stop the model from being saved, or would lose a file."""
    from rbmkit.data.writers import check_place

    check_place(output)
    if output.exists() and not output.is_file():  # A device or a pipe has no folder to share.
        return None
    if output.exists():
        with output.open("rb") as old:
            if not re.match(rb'(?s)\Z|.{8}\{"', old.read(10)):
                raise ValueError(f"{output} exists and is not a model file. Choose another name.")
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    if checkpoint.exists() and not resume:
        raise ValueError(
            f"{checkpoint} holds an unfinished run. Pass --resume to go on with it, or delete it."
        )
    if resume:
        found = checkpoint.exists()
        console.note(f"Resuming from {checkpoint}." if found else "No checkpoint: starting anew.")
    return checkpoint


def _weighted_rows(
    path: Path, flags: ReadFlags, column: str | None, *, reweight: bool
) -> tuple[Any, Any]:
    import numpy as np

    from rbmkit import sequence_weights
    from rbmkit.cli import files
    from rbmkit.data.readers import read_source

    options, weights = flags.options(), None
    if column is not None:
        try:
            alone = read_source(path, replace(options, columns=[column], drop=())).data
        except ValueError as error:
            raise ValueError(str(error).replace("(--columns)", "(--weights)")) from None
        weights = alone.toarray() if hasattr(alone, "toarray") else np.asarray(alone)
        if weights.shape[1] != 1 or weights.dtype.kind not in "biuf":
            raise ValueError(f"--weights needs one column of numbers, and {column!r} is not that.")
        weights, options = weights[:, 0], replace(options, drop=[*options.drop, column])
    rows = files.read(path, options).data
    if reweight:
        shares = sequence_weights(rows)
        console.note(f"Reweighted, the {len(shares):,} rows count as {shares.sum():,.1f}.")
        weights = shares if weights is None else weights * shares
    return rows, weights


@contextmanager
def _saying_how_to_resume(checkpoint: Path | None) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        if checkpoint is not None and checkpoint.exists():
            console.note(
                f"Stopped, and saved the run to {checkpoint}. To go on, repeat the command with "
                "--resume."
            )
        raise


def _save(estimator: Any, output: Path, checkpoint: Path | None) -> None:
    from rbmkit.cli.files import first_rbm

    rbm = first_rbm(estimator).set_params(verbose=0)
    has_diverged = rbm._fitted.progress.has_diverged
    target = output.with_name(f"{output.name}.diverged") if has_diverged and checkpoint else output
    estimator.save(target)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
    if has_diverged:
        console.note(f"Error: Training diverged. Its last good state is in {target}.")
        raise Exit(1)
    console.note(f"Wrote the model to {output}, after {rbm.n_iter_:,} epochs.")

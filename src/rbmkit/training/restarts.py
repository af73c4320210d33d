"""When plain chains have failed, and the settings with which the run then starts again."""

from dataclasses import replace

from rbmkit.data.rows import Rows
from rbmkit.machine.layers.categorical import Categorical
from rbmkit.machine.layers.stack import parts_of
from rbmkit.machine.machine import Machine
from rbmkit.training import health, monitor
from rbmkit.training.modes import DataModes
from rbmkit.training.settings import Settings
from rbmkit.training.update import Learner

_SMALL_MODEL = 30_000  # Active weights, below which a run on the ladder is affordable.
_PROBED_ROWS, _EARLY_PROBES = 500, (250, 500, 1000)


def _n_active_weights(machine: Machine) -> float:
    """The weights that a row meets. Of a column of labels, only one unit is on."""
    blocks = (part for part, *_ in parts_of(machine.visible) if type(part) is Categorical)
    n_off = sum(size - 1 for block in blocks for size in block.sizes)
    return machine.work_per_row * (1 - n_off / machine.visible.size)


def _frozen_above(learner: Learner, share_done: float) -> float | None:
    """The correlation over 100 sweeps that counts as frozen, if a probe is due."""
    is_early = learner.n_updates in _EARLY_PROBES and share_done <= 0.5
    if _n_active_weights(learner.machine) > _SMALL_MODEL:
        # A large model starts again only if its chains never cross, and only early in its run.
        return 0.93 if is_early else None
    # With one sweep to an update, chains fall behind the model sooner.
    latest, correlation = (0.75, 0.4) if learner.settings.gibbs_steps == 1 else (0.5, 0.6)
    is_due = is_early or (learner.n_updates % 1000 == 0 and share_done <= latest)
    return correlation if is_due else None


def _are_frozen(learner: Learner, rows: Rows, share_done: float) -> bool:
    if (most_correlation := _frozen_above(learner, share_done)) is None:
        return False
    x = monitor.weighted_probe(learner, rows, _PROBED_ROWS)
    return DataModes(learner.machine, x).is_frozen(most_correlation)


def restart(learner: Learner, rows: Rows, share_done: float) -> tuple[Settings, str] | None:
    """The settings to start again with and the reason in words, or None to go on."""
    old = learner.settings
    if old.fallback is not None:
        if _are_frozen(learner, rows, share_done) or health.has_run_away(learner, rows):
            new = replace(old, **old.fallback)
            return new, (
                "plain chains do not cross between the data's modes, so training starts again by "
                f'trajectory tempering (algorithm="ptt"), for {new.n_iter} epochs at a learning '
                f"rate of {new.learning_rate:.3g}."
            )
    elif old.n_restarts and health.has_run_away(learner, rows):
        new = replace(old, learning_rate=old.learning_rate / 5, n_restarts=old.n_restarts - 1)
        return new, (
            "the chains froze, so training starts again at a learning rate of "
            f"{new.learning_rate:.3g}."
        )
    return None

"""The penalty that draws each hidden unit's mean activity q towards a target ρ."""

from torch import Tensor

from rbmkit.machine.machine import Machine
from rbmkit.machine.signals import Parameters
from rbmkit.training.settings import Settings

_LEAST_SHARE = 0.05  # Of the target. It bounds the weight of a rare unit's few rows.


class SparsityPenalty:
    """Pushes each unit's logit by λ(ρ - q), where ``activity`` is the live running mean q.

    The bias takes that push, unless Φ is tied to α. There a falling α silences a unit faster than
    its bias can rise, so every parameter of the unit takes it, on the rows that turn the unit on.
    """

    def __init__(self, machine: Machine, activity: Tensor) -> None:
        self._constraints = machine.constraints
        self._means = activity.split([group.size for group in machine.groups])
        self._has_ties = any(own.ties_phi for own in machine.constraints.values())

    def on_biases(self, settings: Settings) -> Parameters:
        """What to add to the gradients of the biases."""
        target, weight = settings.sparsity, settings.sparsity_weight
        if target is None or not weight:
            return {}
        return {
            f"{name}.bias": (target - mean).mul_(weight)
            for (name, constraint), mean in zip(self._constraints.items(), self._means, strict=True)
            if not constraint.ties_phi
        }

    def reweigh(self, activities: list[Tensor], n_rows: int, settings: Settings) -> None:
        """Scale E[h | v] on the first ``n_rows``, the data's, by 1 + λ(ρ - q)/q, in place."""
        target, weight = settings.sparsity, settings.sparsity_weight
        if target is None or not self._has_ties:
            return
        for constraint, mean, own in zip(
            self._constraints.values(), self._means, activities, strict=True
        ):
            if constraint.ties_phi:
                own[:n_rows] *= 1 + weight * (target - mean) / mean.clamp(min=_LEAST_SHARE * target)

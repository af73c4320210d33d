"""The harmonium E(v, h) = E_visible(v) + Σ_groups [E_hidden(h) - T(v)' W S(h)] + wall(v)."""

from typing import Any

import torch
from torch import Tensor

from rbmkit.kernels import gaussian
from rbmkit.kernels.random import RandomStream
from rbmkit.machine.constraints import Constraint
from rbmkit.machine.signals import Field, Hidden, Parameters
from rbmkit.machine.visible import VisibleLayer

# A draw is far beyond the wall past both this many radii and this many standard deviations more.
_FAR_RATIO, _FAR_MARGIN = 1.1, 4.0


class Machine:
    """Joins the visible layer to groups of hidden units. Lists hold one entry for each group.

    ``blueprint`` is what ``build`` needs to make another like it. ``radius``, where it is set,
    adds the wall max(0, ‖v‖² - radius²)² to the energy.
    """

    def __init__(
        self,
        visible: VisibleLayer,
        constraints: dict[str, Constraint],
        blueprint: dict[str, Any],
        *,
        has_visible_bias: bool,
    ) -> None:
        self.visible, self.constraints, self.blueprint = visible, constraints, blueprint
        self.groups = [constraint.group for constraint in constraints.values()]
        self.n_hidden = sum(group.size for group in self.groups)
        self.has_visible_bias = has_visible_bias
        self.dtype, self.device = visible.bias.dtype, visible.bias.device
        self.radius: float | None = None

    @property
    def work_per_row(self) -> int:
        """The multiply-adds of one dense upward pass, for sizing budgets."""
        return sum(group.work_per_row for group in self.groups)

    @property
    def is_plain(self) -> bool:
        """Whether it is the classic RBM: independent binary units on both sides, densely joined."""
        group = self.groups[0]
        return (
            self.visible.n_bernoulli == self.visible.size
            and len(self.groups) == group.coupling.n_positions == 1
            and group.units.is_binary
            and group.units.gate.is_independent
        )

    @property
    def rows_per_block(self) -> int:
        """How many rows to handle at once so that working memory stays small."""
        return max(1, min(4096, 2**21 // (self.visible.size + self.n_hidden)))

    def parameters(self) -> Parameters:
        """The raw parameters themselves, by name. Call ``constrain`` after changing them."""
        named = {f"visible.{name}": p for name, p in self.visible.parameters().items()}
        if self.has_visible_bias:
            named["visible.bias"] = self.visible.bias
        for prefix, constraint in self.constraints.items():
            named |= {f"{prefix}.{name}": p for name, p in constraint.parameters().items()}
        return named

    def load(self, parameters: Parameters) -> None:
        """Copy in parameters that already satisfy the constraints."""
        for name, own in self.parameters().items():
            own.copy_(parameters[name].reshape(own.shape))
        for constraint in self.constraints.values():
            constraint.derive()

    def constrain(self) -> None:
        self.visible.project(self.groups[0].weights, self.groups[0].units.bias)
        for constraint in self.constraints.values():
            constraint.project()
            constraint.derive()

    def up(self, v: Tensor) -> list[Field]:
        return [group.up(v, self.visible.maybe_sparse) for group in self.groups]

    def down(self, hidden: list[Hidden]) -> Field:
        field = self.groups[0].down(hidden[0])
        for group, state in zip(self.groups[1:], hidden[1:], strict=True):
            field = field.plus(group.down(state))
        return field

    def activities(self, fields: list[Field]) -> list[Tensor]:
        """E[h | v]."""
        return [group.units.activity(f) for group, f in zip(self.groups, fields, strict=True)]

    def expectations(self, fields: list[Field]) -> list[Hidden]:
        return [
            Hidden(group.units.expected_value(field, activity), activity)
            for group, field, activity in zip(
                self.groups, fields, self.activities(fields), strict=True
            )
        ]

    def sample_hidden(self, fields: list[Field], stream: RandomStream) -> list[Hidden]:
        return [group.units.sample(f, stream) for group, f in zip(self.groups, fields, strict=True)]

    def hidden_log_partition(self, fields: list[Field]) -> Tensor:
        terms = [group.units.log_partition(f) for group, f in zip(self.groups, fields, strict=True)]
        return sum(terms[1:], terms[0])

    def visible_energy(self, v: Tensor) -> Tensor:
        """The terms of the energy that hold no hidden unit, the wall among them."""
        energy = self.visible.energy(v)
        return energy if self.radius is None else energy + gaussian.wall_energy(v, self.radius)

    def free_energy(self, v: Tensor) -> Tensor:
        """F(v) = -log Σ_h exp(-E(v, h))."""
        return self.visible_energy(v) - self.hidden_log_partition(self.up(v))

    def accept(
        self, proposal: Tensor, v: Tensor, stream: RandomStream, beta: Tensor | None = None
    ) -> Tensor:
        """The Metropolis step that corrects a draw made without the wall."""
        if self.radius is None:
            return proposal
        return gaussian.wall_step(proposal, v, self.radius, stream.counters(v.shape[0]), beta)

    def sweep(
        self,
        v: Tensor,
        stream: RandomStream,
        fields: list[Field] | None = None,
        free: Tensor | None = None,
        *,
        is_learning: bool = False,
    ) -> Tensor:
        """One Gibbs sweep, of the ``free`` entries if given. ``fields`` is ``up(v)`` if known.

        A draw far beyond the wall means that p(v | h) has its mass against the wall. The exact
        step refuses it, so the chain stalls and the gradient never sees that mass, which then
        grows without bound. With ``is_learning`` the chain goes to the wall instead.
        """
        hidden = self.sample_hidden(fields or self.up(v), stream)
        proposal = self.visible.sample(self.down(hidden), stream)
        if is_learning and self.radius is not None:
            far = max(_FAR_RATIO * self.radius, self.radius + _FAR_MARGIN)
            gaussian.pull_in(proposal, self.radius, far)
        return self.accept(proposal if free is None else torch.where(free, proposal, v), v, stream)

    def gradient(
        self, v: Tensor, weights: Tensor, fields: list[Field], activities: list[Tensor]
    ) -> Parameters:
        """The gradient of -Σ_n weights_n F(v_n), for weights that sum to zero.

        With positive weights on data and negative ones on samples of the model, this is the
        gradient of the log-likelihood.
        """
        named = {f"visible.{name}": g for name, g in self.visible.gradient(v, weights).items()}
        if self.has_visible_bias:
            named["visible.bias"] = weights @ v
        for (prefix, constraint), field, activity in zip(
            self.constraints.items(), fields, activities, strict=True
        ):
            own = constraint.group.gradient(v, field, activity, weights, self.visible.maybe_sparse)
            for name, gradient in constraint.pull_back(own).items():
                named[f"{prefix}.{name}"] = gradient
        return named


def side_by_side(by_group: list[Tensor]) -> Tensor:
    """One tensor for all hidden units from one for each group."""
    return by_group[0] if len(by_group) == 1 else torch.cat(by_group, -1)

"""A hidden layer together with the weights that join it to the visible units."""

from torch import Tensor

from rbmkit.machine.couplings import Coupling
from rbmkit.machine.layers.base import HiddenUnits
from rbmkit.machine.signals import Field, Hidden, Parameters


def _quadratic(v: Tensor) -> Tensor:
    """-v²/2, in one pass."""
    return v.new_zeros(()).addcmul(v, v, value=-0.5)


class HiddenGroup:
    """Adds -v'W·value to the energy and, where ``phi`` is given, ½ (v²)'Φ·activity."""

    def __init__(self, units: HiddenUnits, coupling: Coupling, *, has_phi: bool = False) -> None:
        self.units, self.coupling = units, coupling
        self.size = len(units.bias)
        self.weights = units.bias.new_zeros(coupling.shape)
        self.work_per_row = coupling.shape[0] * self.size  # Multiply-adds of an upward pass.
        self.phi = units.bias.new_zeros(coupling.shape) if has_phi else None

    def parameters(self) -> Parameters:
        phi = {} if self.phi is None else {"phi": self.phi}
        return {"weights": self.weights, **phi, **self.units.parameters()}

    def by_filter(self, per_unit: Tensor) -> Tensor:
        """A view of a per-unit vector as [positions, filters]."""
        return per_unit.view(self.coupling.n_positions, -1)

    def up(self, v: Tensor, maybe_sparse: bool) -> Field:
        linear = self.coupling.up(v, self.weights, maybe_sparse=maybe_sparse)
        if self.phi is None:
            return Field(linear)
        return Field(linear, self.coupling.up(_quadratic(v), self.phi, maybe_sparse=False))

    def down(self, hidden: Hidden) -> Field:
        linear = self.coupling.down(hidden.value, self.weights)
        if self.phi is None:
            return Field(linear)
        return Field(linear, self.coupling.down(hidden.activity, self.phi))

    def gradient(
        self, v: Tensor, field: Field, activity: Tensor, weights: Tensor, maybe_sparse: bool
    ) -> Parameters:
        gradient, weighted = self.units.gradient(field, activity, weights)
        gradient["weights"] = self.coupling.gradient(v, weighted.value, maybe_sparse=maybe_sparse)
        if self.phi is not None:
            squares = _quadratic(v)
            gradient["phi"] = self.coupling.gradient(squares, weighted.activity, maybe_sparse=False)
        return gradient

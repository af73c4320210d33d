"""What a kind of unit must provide. It knows nothing of the other side of the machine."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.gates import Gate
from rbmkit.machine.signals import Field, Hidden, Parameters


class VisibleUnits(ABC):
    """Units with p(v | field) ∝ exp((bias + field.linear)·v - ½ Σ (Λ + field.quadratic) v²).

    Discrete kinds have no precision Λ. ``bias`` is a view of the whole visible layer's.
    """

    def __init__(self, bias: Tensor) -> None:
        self.bias = bias

    @abstractmethod
    def mean(self, field: Field) -> Tensor: ...

    @abstractmethod
    def sample(self, field: Field, stream: RandomStream) -> Tensor: ...

    @abstractmethod
    def log_partition(self, field: Field) -> Tensor: ...

    @abstractmethod
    def log_marginal(self, v: Tensor) -> Tensor:
        """The log-probability, with no field, of each row's entries that are not NaN."""

    @abstractmethod
    def match(self, mean: Tensor, variance: Tensor, n_rows: float) -> None:
        """Set the parameters to fit moments that were measured on ``n_rows`` rows."""

    def precision(self) -> Tensor | None:
        return None

    def parameters(self) -> Parameters:
        """The parameters besides the bias."""
        return {}

    def gradient(self, v: Tensor, weights: Tensor) -> Parameters:
        """The gradient of -Σ_n weights_n E(v_n) for each of ``parameters``."""
        return {}

    def project(self, weights: Tensor, hidden_bias: Tensor) -> None:
        """Restore any bound or gauge after an update; ``weights`` are these units' rows of W."""
        return


class HiddenGradient(NamedTuple):
    """A hidden layer's share of the gradient of -Σ_n w_n F(v_n)."""

    parameters: Parameters
    weighted: Hidden  # w_n E[statistics | v_n], from which the couplings form their gradients


class HiddenUnits(ABC):
    """Binary units, perhaps with more attached, that reduce to logits and a gate.

    The logits are ``drive(field) + bias``.
    """

    is_binary: bool

    def __init__(self, bias: Tensor, gate: Gate) -> None:
        self.bias = bias
        self.gate = gate

    @abstractmethod
    def drive(self, field: Field) -> Tensor: ...

    @abstractmethod
    def expected_value(self, field: Field, activity: Tensor) -> Tensor:
        """The mean of the statistic that meets W, given the marginals E[h | v]."""

    @abstractmethod
    def sample(self, field: Field, stream: RandomStream) -> Hidden: ...

    @abstractmethod
    def gradient(self, field: Field, activity: Tensor, weights: Tensor) -> HiddenGradient:
        """See ``HiddenGradient``. The weights sum to zero, so constant terms are left out."""

    def parameters(self) -> Parameters:
        return {"bias": self.bias, **self.gate.parameters()}

    def activity(self, field: Field) -> Tensor:
        """E[h | v]."""
        return self.gate.mean(self.drive(field), self.bias)

    def log_partition(self, field: Field) -> Tensor:
        return self.gate.log_partition(self.drive(field), self.bias)

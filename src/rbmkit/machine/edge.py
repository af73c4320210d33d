"""The weights between two layers."""

from typing import Self

import torch
from torch import Tensor

from rbmkit.machine.couplings import Coupling, Dense
from rbmkit.machine.tensors import Parameters

LINEAR, QUADRATIC = "linear", "quadratic"


class Edge:
    """The term -T(x_lower)' W T(x_upper) of the energy.

    Parameters
    ----------
    lower, upper : the names of the two layers. The lower is nearer to the data.
    weights : W, of shape [the lower's width, the upper's width].
    channels : the channel of each layer whose statistic T meets W.
    coupling : how W is applied; by default, as a dense matrix.

    Examples
    --------
    >>> edge = Edge("visible", "hidden", torch.zeros(784, 500))
    """

    def __init__(
        self,
        lower: str,
        upper: str,
        weights: Tensor,
        channels: tuple[str, str] = (LINEAR, LINEAR),
        coupling: Coupling | None = None,
    ) -> None:
        self.lower, self.upper, self.weights, self.channels = lower, upper, weights, channels
        self.coupling: Coupling = coupling or Dense(*weights.shape)

    @classmethod
    def zeros(cls, lower: str, upper: str, coupling: Coupling, channels: tuple[str, str]) -> Self:
        """An edge with no weight yet."""
        return cls(lower, upper, torch.zeros(coupling.shape), channels, coupling)

    @property
    def is_penalised(self) -> bool:
        """Whether weight decay and the L1 penalties apply, as they do to W and not to Φ."""
        return self.channels[0] != QUADRATIC

    @property
    def work_per_row(self) -> int:
        """The multiply-adds of one pass."""
        return self.weights.numel() * self.coupling.n_positions

    @property
    def parameter(self) -> Tensor | None:
        """What the optimiser moves: W itself, unless a subclass derives it."""
        return self.weights

    def matrix(self) -> Tensor:
        """W, as a function of the parameters that autograd can follow."""
        return self.weights

    def derive(self) -> None:
        """Recompute ``weights`` from the parameters, if it follows from them."""

    def pull_back(self, slope: Tensor, gradient: Parameters) -> None:
        """Add to the machine's ``gradient`` what ``slope``, the derivative by W, gives others."""

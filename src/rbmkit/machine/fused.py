"""Machines whose update under persistent chains is served by a few fused calls."""

from abc import ABC, abstractmethod

from torch import Tensor

from rbmkit.kernels.random import RandomStream
from rbmkit.machine.machine import Machine
from rbmkit.machine.tensors import Parameters


class FusedMachine(Machine, ABC):
    """It makes the draws, and finds the gradient, that the general methods would."""

    @staticmethod
    @abstractmethod
    def suits(machine: Machine) -> bool:
        """Whether a machine has the layers and edges that the fused calls assume."""

    @abstractmethod
    def takes(self, x: Tensor, more: Tensor | None = None) -> bool:
        """Whether the fused calls can serve these rows, stacked on any ``more``."""

    @abstractmethod
    def contrast(
        self,
        positive: Tensor,
        negative: Tensor,
        row_weights: tuple[Tensor, Tensor],
        rng: RandomStream,
        chains: Tensor,
    ) -> tuple[Parameters, Tensor]:
        """``gradient`` of the rows stacked, and the positive ones' mean activity.

        ``row_weights`` are the signed ones of all the rows, and the positive rows' own. The same
        upward pass serves one sweep of the negative rows, which is written into ``chains``.
        """

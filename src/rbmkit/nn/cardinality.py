"""Activations under which at most k of the last axis's N units are on."""

from typing import Any

import torch
from torch import Tensor, nn

from rbmkit.cardinality import marginals, sample
from rbmkit.cardinality.checks import check_backward, check_limits, check_tensor
from rbmkit.cardinality.functions import Backward


class _CountLimited(nn.Module):
    log_potential: Tensor | None

    def __init__(
        self,
        k: int | None,
        *,
        min_count: int = 0,
        log_potential: Tensor | None = None,
        validate: bool = True,
        backward: Backward = "exact",
    ) -> None:
        super().__init__()
        check_backward(backward)
        self.k, self.min_count = check_limits(k, min_count)
        self.validate, self.backward = validate, backward
        if log_potential is not None:
            check_tensor("log_potential", log_potential, "counts 0, 1, 2, ...")
        if isinstance(log_potential, nn.Parameter):
            self.log_potential = log_potential
        else:
            self.register_buffer("log_potential", log_potential)

    def _constraint(self) -> dict[str, Any]:
        return {"k": self.k, "min_count": self.min_count, "log_potential": self.log_potential}

    def extra_repr(self) -> str:
        return f"k={self.k}, min_count={self.min_count}"


class CardinalityMarginals(_CountLimited):
    """A sigmoid whose units compete: logits [..., N] to P(h_j = 1) given that at most k are on.

    The options are those of ``rbmkit.cardinality.marginals``. A ``log_potential`` that is an
    ``nn.Parameter`` is learned; any other tensor is kept as a buffer.
    """

    def forward(self, logits: Tensor) -> Tensor:
        return marginals(
            logits, **self._constraint(), validate=self.validate, backward=self.backward
        )


class KSubsetSample(_CountLimited):
    """An exact 0/1 draw of at most k units, with the gradient of the marginals.

    ``min_count=k`` draws exactly k. It draws in evaluation mode too. The options are those of
    :class:`CardinalityMarginals`.
    """

    def forward(self, logits: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        draw = sample(logits, **self._constraint(), validate=self.validate, generator=generator)
        if not torch.is_grad_enabled():
            return draw
        mean = marginals(logits, **self._constraint(), validate=False, backward=self.backward)
        return draw + (mean - mean.detach())

"""The torch modules from which a network is put together."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from rbmkit.kernels.products import matmul


def parameter(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format))


class _Product(torch.autograd.Function):
    """``x @ weights`` with both passes on the kernels' fastest routine."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights)
        return matmul(x.detach(), weights.detach(), maybe_sparse=True)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weights = (saved.detach() for saved in ctx.saved_tensors)
        gradient = gradient.detach().contiguous()
        by_x = matmul(gradient, weights.t()) if ctx.needs_input_grad[0] else None
        return by_x, matmul(x.t(), gradient, maybe_sparse=True)


class Dense(nn.Module):
    """A faster ``nn.Linear`` for matrices of rows, with ``weights`` as [inputs, outputs]."""

    def __init__(self, weights: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weights = parameter(weights)
        self.bias = None if bias is None else parameter(bias)

    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = _Product.apply(x, self.weights)
        return product if self.bias is None else product + self.bias

    def as_linear(self) -> nn.Linear:
        # On the meta device, initialisation leaves torch's global generator alone.
        linear = nn.Linear(*self.weights.shape, bias=self.bias is not None, device="meta")
        linear.weight = parameter(self.weights.t())
        if self.bias is not None:
            linear.bias = parameter(self.bias)
        return linear


class Standardise(nn.Module):
    """(x[..., order] - shift) / scale: columns as a layer's visible units."""

    order: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, order: Tensor, shift: Tensor, scale: Tensor) -> None:
        super().__init__()
        for name, values in {"order": order, "shift": shift, "scale": scale}.items():
            self.register_buffer(name, values)

    def forward(self, x: Tensor) -> Tensor:
        return (x[..., self.order] - self.shift) / self.scale


class SpikeSlab(nn.Module):
    """E[h | v], E[s h | v] or both, from the logits u²/(2α) + μu - ½ v'Φv + b with u = v'W."""

    def __init__(
        self,
        *,
        weights: Tensor,
        phi: Tensor | None,
        log_alpha: Tensor,
        mu: Tensor | None,
        bias: Tensor,
        gate: nn.Module,
        features: str,
    ) -> None:
        super().__init__()
        self.filters = Dense(weights)
        self.phi = None if phi is None else Dense(phi)
        self.log_alpha, self.bias = parameter(log_alpha), parameter(bias)
        self.mu = None if mu is None else parameter(mu)
        self.gate, self.features = gate, features

    def forward(self, v: Tensor) -> Tensor:
        u, mu = self.filters(v), 0.0 if self.mu is None else self.mu
        pull = u * (-self.log_alpha).exp()
        logits = u * (0.5 * pull + mu) + self.bias
        spikes: Tensor = self.gate(
            logits if self.phi is None else logits - 0.5 * self.phi(v.square())
        )
        if self.features == "spike":
            return spikes
        slabs: Tensor = spikes * (pull + mu)
        return slabs if self.features == "slab" else torch.cat([spikes, slabs], -1)

    def extra_repr(self) -> str:
        return f"features={self.features!r}"


def plain(network: nn.Module) -> Any:
    """A copy of ``network`` with an ``nn.Linear`` for every ``Dense``."""
    duplicate = copy.deepcopy(network)
    for parent in list(duplicate.modules()):
        for name, child in parent.named_children():
            if isinstance(child, Dense):
                setattr(parent, name, child.as_linear())
    return duplicate

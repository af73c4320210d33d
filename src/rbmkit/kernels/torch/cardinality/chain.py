"""The chain of partial counts, in logarithms: one step for each unit."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rbmkit.kernels.torch.cardinality.chunks import in_row_chunks
from rbmkit.kernels.torch.cardinality.tree import pick
from rbmkit.kernels.torch.random import uniform

# Stands for log 0, since the difference of two infinities is NaN.
_LOG_ZERO = -1e300
_chunked = in_row_chunks(lambda log_potential, *_: log_potential.shape[1])


def _up(values: Tensor, fill: float = 0.0) -> Tensor:
    return pad(values, (1, 0), value=fill)[:, :-1]


def _down(values: Tensor) -> Tensor:
    return pad(values, (0, 1))[:, 1:]


def _forward(logits: Tensor, log_potential: Tensor) -> tuple[list[Tensor], Tensor]:
    """For each unit, P(on | the count up to and including it); and each count's log weight."""
    x = logits.double().clamp(min=_LOG_ZERO)
    log_weights = pad(x.new_zeros(len(x), 1), (0, log_potential.shape[1] - 1), value=_LOG_ZERO)
    takes = []
    for logit in x.unbind(1):
        on = _up(log_weights, _LOG_ZERO) + logit[:, None]
        takes.append((on - log_weights).sigmoid())
        log_weights = torch.logaddexp(log_weights, on)
    return takes, log_weights + log_potential


def _in_unit_order(columns: list[Tensor], mass: Tensor) -> Tensor:
    """Join columns that were collected last unit first. There may be none."""
    return torch.cat([mass[:, :0], *reversed(columns)], 1)


@_chunked
def chain_moments(
    logits: Tensor, log_potential: Tensor, with_marginals: bool
) -> tuple[Tensor, Tensor, Tensor]:
    takes, log_weights = _forward(logits, log_potential)
    mass = posterior = log_weights.softmax(1)
    marginals = []
    for take in reversed(takes if with_marginals else []):
        moved = mass * take
        marginals.append(moved.sum(1, keepdim=True))
        mass = mass - moved + _down(moved)
    return log_weights.logsumexp(1), _in_unit_order(marginals, mass).clamp(max=1), posterior


@_chunked
def chain_covariance_product(
    logits: Tensor, log_potential: Tensor, unit_vectors: Tensor, count_vectors: Tensor
) -> tuple[Tensor, Tensor]:
    takes, log_weights = _forward(logits, log_potential)
    score, take_tangents = torch.zeros_like(log_weights), []
    for take, direction in zip(takes, unit_vectors.unbind(1), strict=True):
        gain = take * (direction[:, None] + _up(score) - score)
        take_tangents.append(gain * (1 - take))
        score = score + gain
    mass, score = log_weights.softmax(1), score + count_vectors
    tangent = counts = mass * (score - (mass * score).sum(1, keepdim=True))
    units = []
    for take, take_tangent in zip(reversed(takes), reversed(take_tangents), strict=True):
        moved, moved_tangent = mass * take, tangent * take + mass * take_tangent
        units.append(moved_tangent.sum(1, keepdim=True))
        mass, tangent = mass - moved + _down(moved), tangent - moved_tangent + _down(moved_tangent)
    return _in_unit_order(units, mass), counts


@_chunked
def chain_sample(logits: Tensor, log_potential: Tensor, counters: Tensor) -> Tensor:
    takes, log_weights = _forward(logits, log_potential)
    uniforms = uniform(counters, len(takes) + 1)
    count = pick(log_weights.softmax(1), uniforms[:, -1])[:, None]
    units = []
    for j in reversed(range(len(takes))):
        on = (uniforms[:, j, None] < takes[j].gather(1, count)) & (count > 0)
        units.append(on.long())
        count = count - units[-1]
    return _in_unit_order(units, count).to(logits.dtype)

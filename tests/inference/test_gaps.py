"""Every way to handle gaps, against a sum over the hidden states that is written out here."""

import itertools
import math

import pytest
import torch

from rbmkit.inference import clamped, enumerated
from rbmkit.inference.fused import Fused
from rbmkit.kernels import binned
from rbmkit.kernels.random import RandomStream
from rbmkit.kernels.torch import binned as twins
from rbmkit.likelihood import rows as row_scores
from rbmkit.machine.build import build
from rbmkit.machine.moments import Moments

SHARES = [0.3, 0.1, 0.1, 0.05, 0.15, 0.1, 0.1, 0.1, 0.2, 0.5, 0.3]
VISIBLE = [
    {"kind": "bernoulli", "size": 2},
    {"kind": "gaussian", "size": 1},
    {"kind": "categorical", "sizes": [3]},
    {"kind": "binned", "sizes": [8, 3], "shares": SHARES, "means": [*range(8), 1, 2, 9]},
]
SPANS = [slice(*ends) for ends in itertools.pairwise([0, 1, 2, 3, 6, 14, 17])]
ROW = torch.tensor([1, 0, 0.7, 0, 1, 0, *[0] * 7, 1, 1, 0, 0]).double()
MEAN = torch.tensor([0.4, 0.6, 0.1, 0.2, 0.3, 0.5, *SHARES]).double()
MOMENTS = Moments(MEAN, torch.ones(17).double(), torch.full([4], 0.5).double(), 100)


@pytest.fixture(scope="module")
def machine():
    hidden = [{"name": "hidden", "kind": "bernoulli", "size": 4}]
    machine = build({"visible": VISIBLE, "hidden": hidden}, torch.float64)
    generator = torch.Generator().manual_seed(0)
    for parameter in machine.parameters().values():
        parameter.copy_(0.6 * torch.randn(parameter.shape, generator=generator))
    return machine


def blanked(*patterns):
    rows = ROW.repeat(len(patterns), 1)
    for row, pattern in zip(rows, patterns, strict=True):
        for column in pattern:
            row[SPANS[column]] = math.nan
    return rows


def exact(machine, row):
    """-log p*(observed cells), E[v | observed] and E[h | observed]."""
    named, basis = machine.parameters(), machine.visible.parts["binned"].basis
    to_units = torch.block_diag(torch.eye(6).double(), basis[:, :8].T, basis[:, 8:].T)
    bias = torch.cat([named[f"visible.{spec['kind']}.bias"] for spec in VISIBLE])
    precision, grid = named["visible.gaussian.log_precision"].exp(), torch.arange(-15, 15, 0.05)
    states = torch.tensor([*itertools.product([0.0, 1.0], repeat=4)]).double()
    drive = states @ (to_units @ named["hidden.weights"]).T + bias
    logits, means = states @ named["hidden.bias"], []
    for column, span in enumerate(SPANS):
        values, measure = row[span][None], 0.0
        if values.isnan().any():
            every = torch.eye(span.stop - span.start) if column > 2 else torch.tensor([[0], [1]])
            values, measure = (grid[:, None], math.log(0.05)) if column == 2 else (every, 0.0)
        values = values.double()
        own = drive[:, span] @ values.T - (column == 2) * precision * values[:, 0] ** 2 / 2
        logits = logits + own.logsumexp(1) + measure
        means.append(own.softmax(1) @ values)
    return -logits.logsumexp(0), logits.softmax(0) @ torch.cat(means, 1), logits.softmax(0) @ states


def all_exact(machine, rows):
    return [torch.stack(own) for own in zip(*(exact(machine, row) for row in rows), strict=True)]


def test_few_discrete_gaps_are_exact(machine, monkeypatch):
    monkeypatch.setattr(type(machine), "rows_per_block", 20)
    rows = blanked([0], [4], [1, 3], [], [0, 1, 3, 4, 5], [5, 0])
    assert enumerated.has_few_gaps(machine, blanked([0, 1, 3, 4, 5], [2])).tolist() == [True, False]
    energies, visible, hidden = all_exact(machine, rows)
    torch.testing.assert_close(row_scores.free_energy(machine, MOMENTS, rows), energies)
    found = clamped.expectations(machine, rows, MEAN, 1, 0)
    torch.testing.assert_close((found.visible, found.activity), (visible, hidden))


def test_annealing_sums_out_the_gaps(machine):
    rows = blanked([2], [0, 2, 4], range(6))
    energies = all_exact(machine, rows)[0]
    annealed = row_scores.annealed_free_energy(machine, MOMENTS, rows, 2000, 40)
    torch.testing.assert_close(annealed, energies, atol=0.06, rtol=0)


def test_the_fused_chains_are_the_plain_ones(machine, monkeypatch):
    rows = blanked([2], [0, 2, 4], [1, 3, 5], range(6))
    assert Fused.of(machine)
    fused = clamped.sampled_expectations(machine, rows, MEAN, 10, 0)
    monkeypatch.setattr(Fused, "of", lambda machine: None)
    plain = clamped.sampled_expectations(machine, rows, MEAN, 10, 0)
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_basis_kernels_match_their_twins(machine, dtype):
    part = machine.to(dtype).visible.parts["binned"]
    layout, rng = (part.basis, part.blocks.starts, part.blocks.owner), RandomStream(0)
    for name, width in (("statistics", 11), ("logits", 16)):
        x = rng.normal(5, width).to(dtype)
        torch.testing.assert_close(
            getattr(binned, name)(x, *layout), getattr(twins, name)(x, *layout)
        )

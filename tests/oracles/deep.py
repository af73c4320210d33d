"""A deep machine by brute force: a harmonium for every state of the layers above the first."""

import itertools
from dataclasses import replace

import torch

from tests.oracles.harmonium import Oracle, _log_psi


class DeepOracle:
    """``uppers`` [U, n] lists the allowed states of all layers from the second up, side by side."""

    def __init__(self, blueprint, raw):
        first, *above = blueprint["hidden"]
        self.lowest = Oracle.of(blueprint | {"hidden": [first]}, raw)
        self.sizes = [spec["size"] for spec in above]
        states = self.lowest.b.new_tensor(list(itertools.product((0, 1), repeat=sum(self.sizes))))
        layers, log_prior = states.split(self.sizes, 1), 0
        for depth, (spec, h) in enumerate(zip(above, layers, strict=True)):
            log_prior += h @ raw[spec["name"] + ".bias"] + _log_psi(h, spec.get("count"), None)
            if depth:
                log_prior += (layers[depth - 1] @ raw[spec["name"] + ".weights"] * h).sum(1)
        allowed = log_prior.isfinite()
        self.uppers, self.log_prior = states[allowed], log_prior[allowed]
        self.shifts = layers[0][allowed] @ raw[above[0]["name"] + ".weights"].T

    def log_joint(self, v):
        """log p*(v, h₁, the rest), as [rows, states of h₁, U]."""
        given = [replace(self.lowest, b=self.lowest.b + shift) for shift in self.shifts]
        return torch.stack([own.log_joint(v) for own in given], 2) + self.log_prior

    def free_energy(self, v):
        return -self.log_joint(v).logsumexp((1, 2))

    def log_partition(self, row=None):
        points, log_volume = self.lowest.support(row)
        return (-self.free_energy(points)).logsumexp(0) + log_volume

    def even_distribution(self, row=None):
        """p(v, h₂), or that given a row's observed entries, with three hidden layers at most."""
        points = self.lowest.support(row)[0]
        p = self.log_joint(points).logsumexp(1).flatten().softmax(0).detach()
        second = self.uppers[:, : self.sizes[0]]
        rows = torch.cat(
            [points.repeat_interleave(len(second), 0), second.repeat(len(points), 1)], 1
        )
        return rows[p > 1e-14], p[p > 1e-14]

    def hidden_means(self, v):
        p = self.log_joint(v).flatten(1).softmax(1).view(len(v), -1, len(self.uppers))
        return torch.cat([p.sum(2) @ self.lowest.states, p.sum(1) @ self.uppers], 1)

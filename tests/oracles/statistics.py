"""Exact draws, and a test of samples whose tolerance comes from their number."""

import math

import torch

# In standard errors. By chance, one statistic in two million lies farther out.
LIMIT = 5.0


def exact_draws(distribution, n_rows, dtype=torch.float32, seed=0):
    points, p = distribution
    generator = torch.Generator().manual_seed(seed)
    return points[torch.multinomial(p, n_rows, replacement=True, generator=generator)].to(dtype)


def _features(v):
    """The entries, and waves in fixed random directions, which see the whole joint distribution."""
    generator = torch.Generator().manual_seed(1)
    angles = v @ torch.randn(v.shape[1], 20, generator=generator).to(v)
    return torch.cat([v, angles.cos(), angles.sin()], 1)


def distance(samples, distribution):
    """The largest error of any feature's mean over independent samples, in standard errors."""
    points, p = distribution
    exact = _features(points)
    mean = p @ exact
    stderr = (p @ (exact - mean) ** 2).sqrt() / math.sqrt(len(samples))
    return float(((_features(samples.double()).mean(0) - mean).abs() / (stderr + 1e-6)).max())

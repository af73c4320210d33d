"""Slow, plain answers for P(h) ∝ ψ(Σh) exp(x·h), for one row of logits, in NumPy float64."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, softmax
from scipy.stats import chisquare


class Enumeration(NamedTuple):
    log_partition: float
    probabilities: np.ndarray  # Of each state, read as a binary number with unit 0 first.
    marginals: np.ndarray
    counts: np.ndarray
    covariance: np.ndarray


def limit_potential(min_count, k):
    return np.where(np.arange(k + 1) >= min_count, 0.0, -np.inf)


def enumerate_states(logits, log_potential):
    logits, n = np.asarray(logits, float), len(logits)
    states = np.array(list(itertools.product([0, 1], repeat=n)))
    potential = np.concatenate([np.asarray(log_potential, float), np.full(n + 1, -np.inf)])
    scores = np.where(states, logits, 0).sum(1) + potential[states.sum(1)]
    probabilities = softmax(scores)
    marginals = probabilities @ states
    covariance = (states.T * probabilities) @ states - np.outer(marginals, marginals)
    counts = np.bincount(states.sum(1), probabilities, n + 1)
    return Enumeration(logsumexp(scores), probabilities, marginals, counts, covariance)


def log_domain_chain(logits, log_potential):
    """log Z, the marginals and P(c) by forward and backward messages."""
    logits, potential = np.asarray(logits, float), np.asarray(log_potential, float)
    forward = np.full((len(logits) + 1, len(potential)), -np.inf)
    forward[0, 0] = 0
    for j, x in enumerate(logits):
        forward[j + 1, 1:] = np.logaddexp(forward[j, 1:], forward[j, :-1] + x)
        forward[j + 1, 0] = 0
    log_z = logsumexp(forward[-1] + potential)
    backward, marginals = potential.copy(), np.empty(len(logits))
    for j in reversed(range(len(logits))):
        marginals[j] = np.exp(forward[j, :-1] + logits[j] + backward[1:] - log_z).sum()
        backward[:-1] = np.logaddexp(backward[:-1], backward[1:] + logits[j])
    return log_z, marginals, np.exp(forward[-1] + potential - log_z)


def tied_group_marginal(value, size, other_value, other_size, k, exactly):
    """The marginal of a unit in one of two groups of tied logits, from binomial coefficients."""

    def log_weights(x, n):
        c = np.arange(n + 1)
        return gammaln(n + 1) - gammaln(c + 1) - gammaln(n - c + 1) + c * x

    others = np.concatenate([log_weights(other_value, other_size), np.full(k, -np.inf)])
    others = others if exactly else np.logaddexp.accumulate(others)
    counts = np.arange(min(size, k) + 1)
    return softmax(log_weights(value, size)[counts] + others[k - counts]) @ counts / size


def assert_fits(outcomes, probabilities):
    """Pearson's test at the 1e-4 level, with the rare outcomes pooled."""
    observed = np.bincount(outcomes, minlength=len(probabilities))
    assert observed[probabilities == 0].sum() == 0
    expected = probabilities * len(outcomes)
    common = expected >= 10
    cell = np.where(common, np.arange(len(common)), np.where(common, expected, np.inf).argmin())
    pooled = [np.bincount(cell, x, len(cell))[common] for x in (observed, expected)]
    assert common.sum() > 1
    assert chisquare(*pooled).pvalue > 1e-4


def state_numbers(draws):
    draws = np.asarray(draws)
    assert np.isin(draws, [0, 1]).all()
    return draws.astype(int) @ 2 ** np.arange(draws.shape[1])[::-1]

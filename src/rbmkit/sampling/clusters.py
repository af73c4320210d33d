"""Cells of the data's leading components, which stand for its modes."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from rbmkit.sampling.components import leading_components

_LLOYD_ITERATIONS = 20
_N_COMPONENTS, _MOST_CLUSTERS, _ROWS_A_CLUSTER = 8, 8, 20
_KEPT_SHARE = 1 / 3


def nearest(places: Tensor, centres: Tensor) -> Tensor:
    """The number of each row's nearest centre."""
    return (centres.square().sum(1) - 2 * places @ centres.T).argmin(1)


def membership(places: Tensor, centres: Tensor) -> Tensor:
    """The same, one-hot."""
    return torch.nn.functional.one_hot(nearest(places, centres), len(centres)).to(places)


def k_means(places: Tensor, n_clusters: int) -> Tensor:
    """Lloyd's centres, from equal slices along the first column."""
    slices = places[places[:, 0].argsort()].tensor_split(n_clusters)
    centres = torch.stack([part.mean(0) for part in slices])
    for _ in range(_LLOYD_ITERATIONS):
        members = membership(places, centres)
        counts = members.sum(0)[:, None]
        centres = torch.where(counts > 0, members.T @ places / counts, centres)
    return centres


class Clusters(NamedTuple):
    """``centres`` [C, K] along ``directions`` [D, K], and the data's ``shares`` [C] of them.

    A population that loses a mode cannot see its weight return, and training then raises that
    weight without end. So a cell that a model neglects keeps more rows, each of less weight.
    """

    directions: Tensor
    centres: Tensor
    shares: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> Self:
        """The clusters of rows of data."""
        directions = leading_components(rows, _N_COMPONENTS).directions.contiguous()
        places = rows @ directions
        centres = k_means(places, min(max(len(rows) // _ROWS_A_CLUSTER, 1), _MOST_CLUSTERS))
        return cls(directions, centres, membership(places, centres).mean(0))

    def labels(self, rows: Tensor) -> Tensor:
        """The cell of each row."""
        return nearest(rows @ self.directions, self.centres)

    def log_boosts(self, labels: Tensor, log_weights: Tensor) -> Tensor:
        """For each cell, the log of the factor that brings it up to a third of the data's share."""
        is_member = torch.nn.functional.one_hot(labels, len(self.centres)).bool()
        held = torch.where(is_member, log_weights.log_softmax(0)[:, None], -torch.inf).logsumexp(0)
        wanted = (_KEPT_SHARE * self.shares).log()
        return torch.where(is_member.any(0), wanted - held, 0.0).clamp_min(0)

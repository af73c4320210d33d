"""The encoders in the tables. A new row is one more line."""

from typing import Any

from experiments.cifar.baselines import RandomPatches, TriangleKMeans
from rbmkit.estimators.patch_features import PatchFeatures


def patches(estimator: Any, **options: Any) -> PatchFeatures:
    """The paper's pipeline, which on 10,000 images fits to the 16 disjoint patches of each."""
    protocol = {"fit_stride": 8, "max_patches": 160_000, "random_state": 0}
    return PatchFeatures(estimator, **protocol | options)


ROWS = {
    "kmeans-256": patches(TriangleKMeans(256, n_iter=10)),
    "random-patches-256": patches(RandomPatches(256, threshold=0.0)),
    "kmeans-1024": patches(TriangleKMeans(1024, n_iter=10)),
    "random-patches-1024": patches(RandomPatches(1024, threshold=0.0)),
}

# Settings compared by ``--screen``, which cannot reach the test set.
TRIALS = {
    "kmeans-256-10-iterations": patches(TriangleKMeans(256, n_iter=10)),
    **{
        f"kmeans-256-{init}": patches(TriangleKMeans(256, init=init))
        for init in ("gaussian", "random")
    },
    **{
        f"random-patches-256-{threshold}": patches(RandomPatches(256, threshold=threshold))
        for threshold in (0.0, 0.25, 0.5, 1.0, 1.5)
    },
}

"""The encoders in the tables. A new row is one more line."""

from typing import Any

from experiments.cifar.baselines import RandomPatches, TriangleKMeans
from experiments.cifar.rivals import MeanCovariance
from rbmkit import RBM, PatchFeatures, SpikeSlabRBM


def patches(estimator: Any, **options: Any) -> PatchFeatures:
    """The paper's pipeline, which on 10,000 images fits to the 16 disjoint patches of each."""
    protocol = {"fit_stride": 8, "max_patches": 160_000, "random_state": 0}
    return PatchFeatures(estimator, **protocol | options)


def spike_slab(n_units: int = 256, *, both_signs: bool = False, **options: Any) -> PatchFeatures:
    """The paper's protocol unless overridden: 15% activity, 100,000 updates of 100 patches."""
    protocol = {"sparsity": 0.15, "n_iter": 63, "algorithm": "pcd", "random_state": 0}
    return patches(SpikeSlabRBM(n_units, **protocol | options), both_signs=both_signs)


def on_more_patches(**options: Any) -> PatchFeatures:
    """As many updates as the protocol, on six times the patches, cut at any position."""
    return spike_slab(n_iter=10, **options).set_params(fit_stride=1, max_patches=10**6)


def beyond(estimator: Any, **options: Any) -> PatchFeatures:
    """The pipeline that screening chose, for our model and k-means alike."""
    return PatchFeatures(estimator, **{"patch_size": 6, "power": 0.5, "random_state": 0} | options)


def softplus(n_units: int) -> PatchFeatures:
    """Features that do not saturate do well with fewer spikes on: √N of them."""
    options = {"features": "softplus", "sparsity": n_units**-0.5, "random_state": 0}
    return beyond(SpikeSlabRBM(n_units, **options))


# The paper's Table 1, then two models that it does not have.
VARIANTS: dict[str, dict[str, Any]] = {
    "ball": {},
    "ball-no-phi": {"fit_phi": False},
    "ball-no-mu": {"fit_mu": False},
    "ball-no-mu-no-phi": {"fit_mu": False, "fit_phi": False},
    "phi_diagonal": {"constraint": "phi_diagonal"},
    "lambda": {"constraint": "lambda"},
    "phi_scalar": {"constraint": "phi_scalar"},
    "phi_l1": {"constraint": "phi_l1"},
    "ball-k-38": {"k": 38},
}

# The paper's rivals, with 256 features each: their kind, covariance units and mean units.
RIVALS = {"mcrbm": ("mcrbm", 192, 64), "crbm": ("mcrbm", 256, 0), "mpot": ("mpot", 192, 64)}

ROWS = {
    **{f"{name}-256": spike_slab(**options) for name, options in VARIANTS.items()},
    "ball-512": spike_slab(512),
    "ball-1024": spike_slab(1024),
    "ball-4096": spike_slab(4096),
    "ball-more-patches-256": on_more_patches(),  # The best of FINALISTS.
    **{
        f"gaussian-rbm-{n}": patches(
            RBM(n, sparsity=0.05, n_iter=25, algorithm="pcd", random_state=0)
        )
        for n in (256, 1024)
    },
    **{f"pooled-2-{n}": spike_slab(n, n_slabs=2) for n in (256, 1024, 4096)},
    **{f"{name}-256": patches(MeanCovariance(*sizes)) for name, sizes in RIVALS.items()},
    "default-256": PatchFeatures(SpikeSlabRBM(256, random_state=0), random_state=0),
    **{f"softplus-{n}": softplus(n) for n in (1024, 4096)},
    **{f"kmeans-root-{n}": beyond(TriangleKMeans(n, n_iter=10)) for n in (1024, 4096)},
    "kmeans-256": patches(TriangleKMeans(256, n_iter=10)),
    "random-patches-256": patches(RandomPatches(256, threshold=0.0)),
    "kmeans-1024": patches(TriangleKMeans(1024, n_iter=10)),
    "random-patches-1024": patches(RandomPatches(1024, threshold=0.0)),
}

# Settings compared in the whole pipeline, on validation images. An epoch is 1,600 updates.
FINALISTS = {
    f"activity-{percent}-epochs-{n_iter}": spike_slab(sparsity=percent / 100, n_iter=n_iter)
    for percent, lengths in {5: [7], 10: [7, 20], 12: [40], 15: [7, 126], 20: [63]}.items()
    for n_iter in lengths
} | {
    "activity-15-more-patches": on_more_patches(),
    "activity-12-more-patches": on_more_patches(sparsity=0.12),
    "activity-15-more-patches-3-sweeps": on_more_patches(gibbs_steps=3),
}

# Settings compared cheaply, on validation images.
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
    "ss": spike_slab(n_iter=6),
    "ss-rate-3e-3": spike_slab(n_iter=6, learning_rate=3e-3),
    "ss-activity-5": spike_slab(n_iter=6, sparsity=0.05),
    "ss-activity-3": spike_slab(n_iter=6, sparsity=0.03),
    "ss-activity-5-rate-5e-4": spike_slab(n_iter=6, sparsity=0.05, learning_rate=5e-4),
    "ss-k-12": spike_slab(n_iter=6, k=12, sparsity="auto"),
    "ss-activity-5-pooled-2": spike_slab(n_iter=6, sparsity=0.05, n_slabs=2),
    "ss-cd": spike_slab(n_iter=6, algorithm="cd"),
    "ss-penalty-10": spike_slab(n_iter=6, sparsity_weight=10.0),
    "ss-decay": spike_slab(n_iter=6, weight_decay=0.03),
    "ss-rate-1e-2": spike_slab(n_iter=6, learning_rate=1e-2),
    "ss-activity-5-rate-3e-3": spike_slab(n_iter=6, sparsity=0.05, learning_rate=3e-3),
    "ss-activity-2-rate-3e-3": spike_slab(n_iter=6, sparsity=0.02, learning_rate=3e-3),
    "ss-activity-5-penalty-10": spike_slab(
        n_iter=6, sparsity=0.05, learning_rate=3e-3, sparsity_weight=10.0
    ),
    "ss-128-both-signs": spike_slab(
        128, both_signs=True, n_iter=6, sparsity=0.05, learning_rate=3e-3
    ),
    "ss-rate-3e-3-weak-penalty": spike_slab(n_iter=6, learning_rate=3e-3, sparsity_weight=0.1),
    **{
        f"gaussian-rbm-activity-{target}": patches(
            RBM(256, sparsity=target, n_iter=6, algorithm="pcd", random_state=0)
        )
        for target in (0.02, 0.05, 0.15)
    },
}

"""Restricted Boltzmann machines: sparse features, samples, imputations and likelihoods."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `rbmkit --help` does not wait for torch.
_HOMES = {
    "RBM": "estimators.rbm",
    "CardinalityRBM": "estimators.cardinality",
    "ConvSpikeSlabRBM": "estimators.convolutional",
    "DeepBeliefClassifier": "estimators.deep_belief",
    "DeepBeliefRegressor": "estimators.deep_belief",
    "PatchFeatures": "estimators.patch_features",
    "RBMImputer": "estimators.imputer",
    "sequence_weights": "data.weights",
    "SpikeSlabRBM": "estimators.spike_slab",
    "load": "estimators.persistence",
    "read": "data.readers",
}
_SUBMODULES = ("cardinality", "datasets", "exceptions", "nn", "plot")

__all__ = [
    "RBM",
    "CardinalityRBM",
    "ConvSpikeSlabRBM",
    "DeepBeliefClassifier",
    "DeepBeliefRegressor",
    "PatchFeatures",
    "RBMImputer",
    "SpikeSlabRBM",
    "load",
    "read",
    "sequence_weights",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]

"""Public data sets. Every loader takes the top data folder or the set's own subfolder."""

from rbmkit.datasets.binary import ReferenceRBM, load_binary, load_reference_rbm
from rbmkit.datasets.splits import Splits
from rbmkit.datasets.vision import load_cifar10, load_mnist

__all__ = [
    "ReferenceRBM",
    "Splits",
    "load_binary",
    "load_cifar10",
    "load_mnist",
    "load_reference_rbm",
]

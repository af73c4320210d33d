"""Public data sets. Every loader takes the top data folder or the set's own subfolder."""

from rbmkit.datasets.binary import ReferenceRBM, load_binary, load_reference_rbm
from rbmkit.datasets.biology import Genomes, load_genomes, load_ww_domain
from rbmkit.datasets.montreal import load_montreal
from rbmkit.datasets.splits import Splits
from rbmkit.datasets.text import Documents, load_nips
from rbmkit.datasets.vision import load_cifar10, load_mnist

__all__ = [
    "Documents",
    "Genomes",
    "ReferenceRBM",
    "Splits",
    "load_binary",
    "load_cifar10",
    "load_genomes",
    "load_mnist",
    "load_montreal",
    "load_nips",
    "load_reference_rbm",
    "load_ww_domain",
]

"""Human haplotypes and a protein family."""

import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.datasets.binary import as_bits
from rbmkit.datasets.files import Folder, find, parsing

_HAPLOTYPES = "805_SNP_1000G_real.hapt"


@dataclass(frozen=True, eq=False)
class Genomes:
    """``haplotypes`` is 0/1, rows × SNPs. Split by ``individuals``: each owns two rows."""

    haplotypes: NDArray[np.uint8]
    individuals: NDArray[np.str_]


def load_genomes(folder: Folder) -> Genomes:
    """5,008 haplotypes of the 1000 Genomes Project at 805 SNPs."""
    path = find(folder, "genomes", f"{_HAPLOTYPES}.zip", _HAPLOTYPES)
    with parsing(path):
        source = zipfile.Path(path, _HAPLOTYPES) if path.suffix == ".zip" else path
        lines = [line.split(maxsplit=2) for line in source.read_text().strip().splitlines()]
        _, names, alleles = zip(*lines, strict=True)
        individuals = np.array([name.rsplit("_", 1)[0] for name in names])
        return Genomes(as_bits(np.loadtxt(alleles, np.uint8, ndmin=2)), individuals)


def load_ww_domain(folder: Folder) -> Any:
    """17,233 aligned WW domains: a data frame of 31 categorical sites, 20 letters and ``-``."""
    from rbmkit.io import read  # It brings in pandas, which no other loader needs.

    return read(find(folder, "proteins", "WW_domain_MSA.fasta"))

"""Synthetic haplotypes: the commands and the table of docs/guides/genomes.md."""

import numpy as np

from experiments.common import parser
from experiments.synthesis import fit_and_sample, judge
from rbmkit import read


def main() -> None:
    data = parser(__doc__).parse_args().data
    model, samples = fit_and_sample("genomes", data, "synthetic.csv")
    haplotypes = read(data / "genomes" / "805_SNP_1000G_real.hapt.zip", drop=[0, 1])
    judge("genomes", model, haplotypes, samples, np.ones(len(haplotypes)))


if __name__ == "__main__":
    main()

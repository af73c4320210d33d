"""Synthetic haplotypes: the commands and the table of docs/guides/genomes.md."""

import numpy as np

from experiments.common import parser
from experiments.synthesis import fit_and_sample, judge
from rbmkit import read

FIT = "--drop 0,1 --hidden 64 --epochs 150 --gibbs-steps 5"
SAMPLE = "-n 2000"


def main() -> None:
    source = parser(__doc__).parse_args().data / "genomes" / "805_SNP_1000G_real.hapt.zip"
    model, samples = fit_and_sample("genomes", source, FIT, SAMPLE, "synthetic.csv")
    haplotypes = read(source, drop=[0, 1])
    judge("genomes", model, haplotypes, samples, np.ones(len(haplotypes)))


if __name__ == "__main__":
    main()

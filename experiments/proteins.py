"""New WW domains: the commands and the table of docs/guides/proteins.md."""

from experiments.common import Results, parser
from experiments.synthesis import fit_and_sample, judge
from rbmkit import read, sequence_weights

FIT = "--reweight --hidden 64 --epochs 50 --gibbs-steps 3"
SAMPLE = "-n 5000"


def main() -> None:
    source = parser(__doc__).parse_args().data / "proteins" / "WW_domain_MSA.fasta"
    model, samples = fit_and_sample("proteins", source, FIT, SAMPLE, "designs.fasta")
    alignment = read(source)
    weights = sequence_weights(alignment)
    Results("proteins").once("alignment", lambda: {"effective_sequences": round(weights.sum())})
    judge("proteins", model, alignment, samples, weights)


if __name__ == "__main__":
    main()

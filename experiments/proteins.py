"""New WW domains: the commands and the table of docs/guides/proteins.md."""

from experiments.common import Results, parser
from experiments.synthesis import fit_and_sample, judge
from rbmkit import read, sequence_weights


def main() -> None:
    data = parser(__doc__).parse_args().data
    model, samples = fit_and_sample("proteins", data, "designs.fasta")
    alignment = read(data / "proteins" / "WW_domain_MSA.fasta")
    weights = sequence_weights(alignment)
    Results("proteins").once("alignment", lambda: {"effective_sequences": round(weights.sum())})
    judge("proteins", model, alignment, samples, weights)


if __name__ == "__main__":
    main()

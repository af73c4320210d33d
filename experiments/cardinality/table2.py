"""Table 2: for each model and subject, the five strongest words of the best-matching unit."""

from functools import partial
from typing import Any

import numpy as np

from experiments.cardinality.models import MODELS
from experiments.cardinality.papers import load_papers, penalty_sweep
from experiments.common import Results, parser

SUBJECTS = {
    "Computer vision": ["image", "images", "pixel", "vision", "object"],
    "Neuroscience": ["neurons", "synaptic", "spike", "membrane", "inhibitory"],
    "Bayesian inference": ["bayesian", "posterior", "prior", "likelihood", "inference"],
}
N_WORDS = 5


def topics(components: Any, words: list[str], subjects: dict[str, list[str]]) -> dict[str, Any]:
    """A subject's unit is the one that ranks its keywords highest, by mean log-rank."""
    order = np.argsort(-components, axis=1)
    log_ranks = np.log1p(order.argsort(axis=1))
    found = {}
    for subject, keywords in subjects.items():
        unit = log_ranks[:, [words.index(word) for word in keywords]].mean(1).argmin()
        found[subject] = [words[index] for index in order[unit, :N_WORDS]]
    return found


def _model_topics(name: str, rows: Any, words: list[str]) -> dict[str, Any]:
    _, weight, model = penalty_sweep(name, rows)
    return {"sparsity_weight": weight, "topics": topics(model.components_, words, SUBJECTS)}


def main() -> None:
    rows, words = load_papers(parser(__doc__).parse_args().data)
    for name, title in MODELS.items():
        result = Results("cardinality_table2").once(name, partial(_model_topics, name, rows, words))
        for subject, top in result["topics"].items():
            print(f"{title:17}{subject:20}{', '.join(top)}")


if __name__ == "__main__":
    main()

"""Topics of the NIPS papers: the commands and the figures of docs/guides/topics.md."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.common import WORK, Results, parser
from experiments.guides import GUIDES, follow
from rbmkit import load, read


def run(data: Path) -> dict[str, Any]:
    folder = WORK / "topics"
    follow(GUIDES / "topics.md", data, folder)
    model = load(folder / "topics.rbm")
    options = {"format": "documents", "vocabulary": list(model.feature_names_in_)}
    train, held = (
        read(folder / name, **options).to_numpy(float) for name in ("papers.txt", "held-out.txt")
    )
    share = (train.sum(0) + 0.5) / (len(train) + 1)
    independent = held @ np.log(share) + (1 - held) @ np.log1p(-share)
    usage, words = model.transform(train).mean(0), model.topics(7)
    return {
        "log_likelihood": round(pd.read_csv(folder / "scores.csv")["log_likelihood"].mean(), 1),
        "independent_words": round(independent.mean(), 1),
        "first_topics": [[round(float(usage[unit]), 2), words[unit]] for unit in range(8)],
    }


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    Results("topics").once("nips", lambda: run(data))

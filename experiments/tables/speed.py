"""Milliseconds of CPU that scoring and filling take for a row with a fifth of its cells missing.

It uses public names only. Run it first with an older checkout's src on PYTHONPATH: that fits and
saves MODEL, and later runs time the very same model.
"""

import argparse
import time
from pathlib import Path

import rbmkit
from experiments.tables import data

_N_ROWS, _REPEATS = 300, 2


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("model", type=Path, help="a model file; made if it does not exist")
    arguments.add_argument("--table", default="modeldata/credit_data")
    given = arguments.parse_args()
    gappy = data.with_gaps(given.table, "validation", 0)[1]
    if not given.model.exists():
        rbmkit.RBM(n_iter=5, random_state=0).fit(gappy).save(given.model)
    model, rows = rbmkit.load(given.model), gappy[gappy.isna().any(axis=1)][:_N_ROWS]
    for method in (model.score_samples, model.impute):
        method(rows[:10])  # Loads the kernels, and finds log Z.
        seconds = []
        for _ in range(_REPEATS):
            start = time.process_time()
            method(rows)
            seconds.append(time.process_time() - start)
        print(f"{method.__name__}: {1000 * min(seconds) / len(rows):.2f} ms a row")


if __name__ == "__main__":
    main()

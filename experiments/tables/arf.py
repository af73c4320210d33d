"""Sample a CSV file with arfpy, and print the CPU seconds that it took.

arfpy 0.1.1 needs NumPy 1 and pandas 2, so this runs in an environment of its own:
``python arf.py TRAIN.csv SAMPLES.csv N_SAMPLES SEED MIN_NODE_SIZE LABEL_COLUMN...``
"""

import sys
import time

import numpy as np
import pandas as pd
from arfpy.arf import arf

if __name__ == "__main__":
    source, target, n_samples, seed, leaf, *labels = sys.argv[1:]
    train = pd.read_csv(source, dtype=dict.fromkeys(labels, object), keep_default_na=False)
    np.random.seed(int(seed))  # noqa: NPY002 (arfpy draws from the global generator)
    start = time.process_time()
    forest = arf(train, min_node_size=int(leaf), verbose=False)
    forest.forde()
    # A leaf whose values are all equal has no deviation, and arfpy would draw NaN from it.
    forest.params["sd"] = forest.params["sd"].clip(lower=1e-9)
    samples = forest.forge(int(n_samples))
    print(time.process_time() - start)
    samples.to_csv(target, index=False)

"""Reading a wide and a tall CSV against pandas: ``python -m benchmarks.reading``.

Each reading has a process of its own. Its memory is the rise of the peak resident size over what
the imports took.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from rbmkit.io import read

READERS = {"rbmkit": read, "pandas": pd.read_csv}


def write_wide(path: Path) -> None:
    """Samples by genes, with a column of names."""
    values = np.random.default_rng(0).normal(size=(500, 20_000))
    row = ",%.4f" * values.shape[1]
    with path.open("w") as file:
        print("sample", *(f"gene{i}" for i in range(values.shape[1])), sep=",", file=file)
        file.writelines(f"s{i}{row % tuple(own)}\n" for i, own in enumerate(values))


def write_mixed(path: Path, *, quoted: bool = False) -> None:
    """An identifier, a date, 12 measurements, 8 counts and 8 labels, with 2% gaps."""
    generator, n = np.random.default_rng(0), 200_000
    words = np.array(["north", "south", "east", "west", "far north", "centre"])
    days = pd.date_range("2020-01-01", periods=1000).strftime("%Y-%m-%d")
    columns = {f"size{i}": generator.normal(50, 20, n).round(2 + i % 4) for i in range(12)}
    columns |= {f"count{i}": generator.poisson(3 + 20 * i, n) for i in range(8)}
    columns |= {f"label{i}": generator.choice(words, n) for i in range(8)}
    table = pd.DataFrame(columns).convert_dtypes().mask(generator.random((n, 28)) < 0.02)
    table.insert(0, "id", [f"P{i:06}" for i in range(n)])
    table.insert(1, "visit", generator.choice(days, n))
    table.to_csv(path, index=False, quoting=2 if quoted else 0)


TABLES = {
    "wide": ("500 x 20,000", write_wide),
    "mixed": ("200,000 x 30, mixed", write_mixed),
    "quoted": ("The same, all text quoted", lambda path: write_mixed(path, quoted=True)),
}


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def _measure(reader: str, path: str) -> None:
    before, wall, cpu = _peak_bytes(), time.perf_counter(), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        READERS[reader](path)
    taken = time.perf_counter() - wall, time.process_time() - cpu, (_peak_bytes() - before) / 2**20
    print(json.dumps(taken))


def _apart(*arguments: object) -> str:
    """Runs this module in a new process. A child inherits its parent's peak, so we stay small."""
    command = [sys.executable, "-m", "benchmarks.reading", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--tables", nargs="+", choices=TABLES, default=["wide", "mixed"])
    options.add_argument("--repeats", type=int, default=3)
    options.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    options.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = options.parse_args()
    if arguments.write:
        return TABLES[arguments.write[0]][1](Path(arguments.write[1]))
    if arguments.measure:
        return _measure(*arguments.measure)
    print("| Table | Seconds, ours / pandas | CPU seconds | MiB |\n|---|---|---|---|")
    for name in arguments.tables:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            _apart("--write", name, path)
            runs = [
                [json.loads(_apart("--measure", reader, path)) for reader in READERS]
                for _ in range(arguments.repeats)
            ]
        ours, theirs = np.median(runs, axis=0)
        cells = (f"{a:.3g} / {b:.3g} = {a / b:.2f}" for a, b in zip(ours, theirs, strict=True))
        print(f"| {TABLES[name][0]} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()

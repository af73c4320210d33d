"""What a command costs before it works: whole processes, over one that only imports torch.

``python -m benchmarks.startup`` needs no data. Run it on an otherwise idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BASELINE = "import torch"
_FIT = ["-m", "rbmkit", "fit", "tiny.csv", "-o", "tiny.rbm", "--quiet"]
# Each row's arguments to Python, and its target.
COMMANDS = {
    BASELINE: (["-c", BASELINE], None),
    "rbmkit fit --epochs 10": ([*_FIT, "--epochs", "10"], 2.0),
    "rbmkit fit": (_FIT, 2.0),
    "rbmkit info": (["-m", "rbmkit", "info", "tiny.rbm"], 0.5),
}


def write_table(path: Path, n_rows: int = 60) -> None:
    generator = np.random.default_rng(0)
    ages = generator.integers(18, 80, n_rows)
    smokers = generator.choice(["yes", "no"], n_rows)
    cities = generator.choice(["Lima", "Oslo", "Rome"], n_rows)
    incomes = (ages + generator.normal(0, 5, n_rows)).round(2)
    rows = zip(ages, smokers, cities, incomes, strict=True)
    path.write_text("\n".join(["age,smoker,city,income", *(",".join(map(str, r)) for r in rows)]))


def seconds(arguments: list[str], folder: str) -> tuple[float, float]:
    """The wall and CPU seconds of one process, which may cache bytecode as an install does."""
    variables = {
        name: text for name, text in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    wall, cpu = time.perf_counter(), sum(os.times()[2:4])
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - wall, sum(os.times()[2:4]) - cpu


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--repeats", type=int, default=3)
    repeats = options.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "tiny.csv"))
        turns = [
            {name: seconds(arguments, folder) for name, (arguments, _) in COMMANDS.items()}
            for _ in range(1 + repeats)
        ][1:]  # The first turn fills the caches.
    print("| Command | Seconds | Ratio, median (range) | Ratio of CPU time | Target | Met |")
    print("|---|---|---|---|---|---|")
    for name, (_, target) in COMMANDS.items():
        walls, cpus = ([turn[name][i] / turn[BASELINE][i] for turn in turns] for i in (0, 1))
        ratio = statistics.median(walls)
        cells = (
            f"`{name}`",
            f"{statistics.median(turn[name][0] for turn in turns):.2f}",
            f"{ratio:.2f} ({min(walls):.2f} to {max(walls):.2f})",
            f"{statistics.median(cpus):.2f}",
            *(("", "") if target is None else (f"{target}", "yes" if ratio <= target else "no")),
        )
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""Print every speed ratio, and where the time goes. Run it on an otherwise idle machine."""

import argparse
import importlib
from pathlib import Path

import torch
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.harness import Comparison
from benchmarks.shares import PARTS, shares

SUITES = ("binary", "cardinality", "spike_slab", "patches", "time_to_quality")
_PROFILED = ("binary", "spike_slab", "patches")


def _line(row: Comparison) -> str:
    met = "" if row.at_most is None else ("yes" if row.ratio <= row.at_most else "no")
    target = "" if row.at_most is None else f"{row.at_most:.2f}"
    times = (f"{1e3 * timing.median:.4g}" for timing in (row.ours, row.theirs))
    cells = row.work, row.against, *times, f"{row.ratio:.2f}", target, met, f"{row.ours.first:.2f}"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, help="the data folder; see docs/datasets.md")
    options.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    arguments = options.parse_args()
    suites = {name: importlib.import_module(f"benchmarks.{name}") for name in arguments.suites}
    with threadpool_limits(torch.get_num_threads()):
        for pool in threadpool_info():
            print(
                pool["internal_api"], pool.get("architecture", ""), pool["num_threads"], "threads"
            )
        print("\n| Work | Against | Ours, ms | Theirs, ms | Ratio | Target | Met | First call, s |")
        print("|---|---|---|---|---|---|---|---|")
        profiles = {}
        for name, suite in suites.items():
            for row in suite.run(arguments.data):
                print(_line(row), flush=True)
                if name in _PROFILED:
                    profiles[row.work] = shares(row.ours.call)
    print(f"\n| Work | {' | '.join(PARTS)} |\n{'|---' * (1 + len(PARTS))}|")
    for work, found in profiles.items():
        print(f"| {work} | {' | '.join(f'{found[part]:.0%}' for part in PARTS)} |")


if __name__ == "__main__":
    main()

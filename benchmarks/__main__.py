"""Print the table of CPU speed ratios. Run it on an otherwise idle machine."""

import argparse
import importlib
import warnings
from pathlib import Path

from benchmarks.harness import HEADER
from benchmarks.shares import PARTS, shares
from rbmkit.exceptions import RBMWarning

SUITES = ("commands", "binary", "spike_slab", "patches", "cardinality")
_PROFILED = ("binary", "spike_slab", "patches")


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, help="the data folder; see docs/datasets.md")
    options.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    options.add_argument("--profile", action="store_true", help="also say where the time goes")
    arguments = options.parse_args()
    warnings.simplefilter("ignore", RBMWarning)  # These fits are far too short.
    print(HEADER)
    profiles = {}
    for name in arguments.suites:
        for row in importlib.import_module(f"benchmarks.{name}").run(arguments.data):
            print(row, flush=True)
            if arguments.profile and name in _PROFILED:
                profiles[row.work] = shares(row.ours.call)
    if profiles:
        print(f"\n| Work | {' | '.join(PARTS)} |\n{'|---' * (1 + len(PARTS))}|")
    for work, found in profiles.items():
        print(f"| {work} | {' | '.join(f'{found[part]:.0%}' for part in PARTS)} |")


if __name__ == "__main__":
    main()

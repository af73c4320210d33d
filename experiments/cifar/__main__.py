"""CIFAR-10 accuracy of each encoder in rows.py. Finished rows are not run again."""

import functools
from typing import Any

from experiments.cifar.pipeline import cached_cifar, evaluate, screen, work_folder
from experiments.cifar.rows import ROWS, TRIALS
from experiments.common import Results, parser


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", nargs="+", metavar="ROW", help=f"from: {', '.join(ROWS)}")
    options.add_argument(
        "--screen",
        action="store_true",
        help="a cheap score on validation images only, for the rows or the TRIALS in rows.py",
    )
    arguments = options.parse_args()
    encoders = ROWS | TRIALS if arguments.screen else ROWS
    names = arguments.rows or list(TRIALS if arguments.screen else ROWS)
    if unknown := [name for name in names if name not in encoders]:
        options.error(f"no row {', '.join(unknown)}; choose from {', '.join(encoders)}")
    cifar = cached_cifar(arguments.data)

    def run(name: str) -> dict[str, Any]:
        folder = work_folder(name, encoders[name])
        if arguments.screen:
            return screen(encoders[name], cifar.train, cifar.train_labels, folder)
        return evaluate(encoders[name], cifar, folder)

    results = Results("cifar_screen" if arguments.screen else "cifar")
    finished = {name: results.once(name, functools.partial(run, name)) for name in names}
    print("| Encoder | Features | Validation, % | Test, % | CPU, s |\n|---|---|---|---|---|")
    for name, row in finished.items():
        test = f"{row['test_accuracy']:.2f}" if "test_accuracy" in row else ""
        print(
            f"| {name} | {row['n_features']:,} | {row['validation_accuracy']:.2f} | {test} "
            f"| {row['cpu_seconds']:.0f} |"
        )


if __name__ == "__main__":
    main()

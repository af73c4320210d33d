"""CIFAR-10 accuracy of each encoder in rows.py. Finished rows are not run again."""

import functools
from typing import Any

from experiments.cifar.pipeline import cached_cifar, evaluate, validate, work_folder
from experiments.cifar.rows import FINALISTS, ROWS, TRIALS
from experiments.common import Results, parser

# For each stage, its file of results and the encoders that it runs unless told otherwise.
STAGES = {
    "screen": ("cifar_screen", TRIALS),
    "validate": ("cifar_validation", FINALISTS),
    "test": ("cifar", ROWS),
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", nargs="+", metavar="ROW", help=f"from: {', '.join(ROWS)}")
    options.add_argument(
        "--stage",
        choices=STAGES,
        default="test",
        help="screen and validate see no test image; they run TRIALS and FINALISTS in rows.py",
    )
    options.add_argument("--device", help="where rbmkit's encoders and their SVMs run")
    arguments = options.parse_args()
    file, usual = STAGES[arguments.stage]
    encoders, names = ROWS | usual, arguments.rows or list(usual)
    if unknown := [name for name in names if name not in encoders]:
        options.error(f"no row {', '.join(unknown)}; choose from {', '.join(encoders)}")
    cifar = cached_cifar(arguments.data)

    def run(name: str) -> dict[str, Any]:
        if arguments.device and hasattr(encoders[name].estimator, "device"):
            encoders[name].set_params(estimator__device=arguments.device)
        folder = work_folder(name, encoders[name])
        if arguments.stage == "test":
            return evaluate(encoders[name], cifar, folder)
        is_cheap = arguments.stage == "screen"
        return validate(encoders[name], cifar.train, cifar.train_labels, folder, is_cheap=is_cheap)

    results = Results(file)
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

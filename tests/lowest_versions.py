"""``make lowest``: the README's example and every command, on the lowest versions allowed.

Each floor in pyproject.toml is installed exactly, so floors that do not fit together fail too.
torch stays at the lock's version, and what our dependencies need in turn is today's.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / ".venv-lowest"
NOT_FOR_USERS = ("dev", "docs", "bench")
COMMANDS = [
    "--help",
    "fit --help",
    "fit table.csv -o table.rbm --epochs 3",
    "info table.rbm",
    "transform table.rbm table.csv -o features.parquet",
    "score table.rbm table.csv -o scores.csv --steps 20",
    "impute table.rbm table.csv -o filled.xlsx",
    "sample table.rbm -n 5 -o rows.csv --steps 5",
    "report table.rbm filled.xlsx -o report.html",
    "fit sparse.mtx -o sparse.rbm --epochs 3 --model cardinality --hidden 6 --k 2",
    "topics sparse.rbm",
    "fit family.fasta -o family.rbm --epochs 3 --hidden 4",
    "contacts family.rbm family.fasta --reweight -o contacts.csv",
    "mutate family.rbm family.fasta -o effects.csv",
    "fit pictures -o pictures.rbm --epochs 1 --hidden 4 --model spike-slab",
    "demo -o demo",
]


def floors():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    wanted = list(project["dependencies"])
    for extra, lines in project["optional-dependencies"].items():
        wanted += [] if extra in NOT_FOR_USERS else lines
    if unbounded := [line for line in wanted if ">=" not in line]:
        sys.exit(f"These have no floor to test: {', '.join(unbounded)}")
    return [line.replace(">=", "==") for line in wanted if not line.startswith("torch")]


def install():
    lock = (ROOT / "requirements.lock").read_text("utf-8")
    pinned = re.findall(r"(?m)^(?:torch|pytest|hypothesis|xlsxwriter)==.*", lock)
    if not FOLDER.exists():
        venv.create(FOLDER, with_pip=True)
    pip = [FOLDER / "bin/pip", "install", "--quiet", "--no-compile", "--prefer-binary"]
    subprocess.run([*pip, *floors(), *pinned, "--editable", ROOT], check=True)


def write_inputs():
    import numpy as np
    import pandas as pd
    from PIL import Image
    from scipy import io, sparse

    generator = np.random.default_rng(0)
    table = pd.DataFrame({"mass": generator.normal(4, 1, 60).round(2)})
    table["island"], table["eggs"] = generator.choice(["a", "b", "c"], 60), generator.poisson(2, 60)
    table.mask(generator.random(table.shape) < 0.05).to_csv("table.csv", index=False)
    io.mmwrite("sparse.mtx", sparse.coo_array(1.0 * (generator.random((60, 12)) < 0.3)))
    sequences = generator.choice(list("ACDE"), (40, 8))
    fasta = "".join(f">s{i}\n{''.join(letters)}\n" for i, letters in enumerate(sequences))
    Path("family.fasta").write_text(fasta)
    Path("pictures").mkdir()
    for i, pixels in enumerate(generator.integers(256, size=(4, 16, 16, 4), dtype=np.uint8)):
        Image.fromarray(pixels).save(f"pictures/{i}.png")


def exercise():
    import typer

    from rbmkit import demo
    from rbmkit.cli import app, main

    if untried := set(typer.main.get_command(app).commands) - {c.split()[0] for c in COMMANDS}:
        sys.exit(f"Add a line to COMMANDS for: {', '.join(untried)}")
    for block in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8")):
        exec(block, {})
    write_inputs()
    demo.DIGIT_EPOCHS, demo.PATCH_EPOCHS, demo.N_PATCHES, demo.ANNEALING_STEPS = 2, 1, 2000, 50
    demo.TABLE_EPOCHS = 2
    failed = [line for line in COMMANDS if main(shlex.split(line))]
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    if sys.argv[1:] == ["--installed"]:
        exercise()
    install()
    python = FOLDER / "bin/python"
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([python, __file__, "--installed"], cwd=scratch, env=clean, check=True)
    # Most of the libraries serve the readers.
    readers = ["tests/io", "tests/data/test_images.py", "tests/data/test_table.py"]
    subprocess.run([python, "-m", "pytest", "-q", *readers], cwd=ROOT, env=clean, check=True)
    print("The lowest versions work.")

"""Commands beside other processes, on pipes that close, and within the machine's memory."""

import os
import signal
import sys
from functools import partialmethod
from pathlib import Path

import pytest
import torch

import rbmkit
from rbmkit.cli import main
from rbmkit.cli.training_flags import ModelFlags
from rbmkit.storage import atomic
from tests.processes import exit_codes, needs_fork

FIT = "fit people.csv -o m.rbm --hidden 3 --epochs 4"


def names():
    return {path.name for path in Path().iterdir()}


def after_each_epoch(patch, callback):
    patch.setattr(ModelFlags, "estimator", partialmethod(ModelFlags.estimator, callback=callback))


@needs_fork
@pytest.mark.parametrize("flags", ["", "--resume", "-o link.rbm"])
def test_a_second_fit_to_one_path_is_refused(run, monkeypatch, flags):
    Path("link.rbm").symlink_to("m.rbm")
    before, refusals = names(), []

    def rival():
        monkeypatch.undo()
        os.chdir(folder)
        assert "Another run is writing" in run(f"{FIT} {flags}", 2).err

    def start_a_rival(model):
        refusals.extend([] if refusals else exit_codes(rival))

    folder = Path.cwd()
    after_each_epoch(monkeypatch, start_a_rival)
    run(FIT)
    assert refusals == [0]
    assert names() == before | {"m.rbm"}


@needs_fork
def test_a_killed_fit_does_not_hold_its_path(run, monkeypatch):
    before = names()

    def killed():
        after_each_epoch(monkeypatch, lambda _: signal.raise_signal(signal.SIGKILL))
        run(FIT)

    assert exit_codes(killed) == [-signal.SIGKILL]
    run(FIT)
    assert names() == before | {"m.rbm"}


def test_a_fit_outlives_the_reader_of_its_notes(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", pipe)
        assert main(FIT.split()) == 0
    assert rbmkit.load("m.rbm").n_iter_ == 4


@needs_fork
@pytest.mark.parametrize("number", atomic.ENDING_SIGNALS)
@pytest.mark.parametrize(
    ("line", "kept"),
    [("sample bits.rbm -n 2 --steps 1 -o m.csv", set()), (FIT, {"m.rbm.checkpoint"})],
)
def test_a_signal_during_the_last_write_leaves_nothing_stray(run, monkeypatch, line, kept, number):
    before = names()

    def signalled(path, flags):
        if path.name.endswith(("m.csv", "m.rbm")):
            signal.raise_signal(number)

    def child():
        monkeypatch.setattr(atomic, "_sync", signalled)
        assert ("--resume" in run(line, 128 + number).err) == bool(kept)

    assert exit_codes(child) == [0]
    assert names() == before | kept


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        (f"{FIT} --chains {10**12}", "--chains"),
        (f"{FIT} --hidden {10**11}", "--hidden"),
        (f"{FIT} --hidden {10**400}", "--hidden"),
        (f"{FIT} --algorithm pt --temperatures {10**10}", "--temperatures"),
        (f"sample people.rbm -n {10**12}", "-n"),
        (f"score people.rbm people.csv --method ais --chains {10**12}", "--chains"),
        (f"score people.rbm people.csv --method ais --steps {10**13}", "--steps"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_size_past_memory_is_refused(refusal, line, flag):
    message = refusal(line)
    assert "GB of memory" in message
    assert flag in message


def test_memory_that_torch_cannot_get_is_one_message(refusal, monkeypatch):
    after_each_epoch(monkeypatch, lambda _: torch.empty(2**60, dtype=torch.uint8))
    assert "not enough memory" in refusal(FIT)

"""Children for tests that kill, signal or connect processes. Forking spares them the imports."""

import multiprocessing
import os

import pytest

from rbmkit.training.update import Learner

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def exit_codes(*functions):
    """Run each function in a child of its own, all at once. An exception exits with 1."""
    children = [multiprocessing.get_context("fork").Process(target=own) for own in functions]
    for child in children:
        child.start()
    try:
        for child in children:
            child.join(120)
        return [child.exitcode for child in children]
    finally:
        for child in children:
            child.kill()


def signal_self_at(n_updates, number):
    """In a child: send this process a signal in the middle of an update."""
    apply = Learner.apply

    def signalling(learner, *arguments):
        if learner.n_updates + 1 == n_updates:
            os.kill(os.getpid(), number)
        apply(learner, *arguments)

    Learner.apply = signalling

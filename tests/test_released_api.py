"""Every call and command line that release 0.1.0 took is still taken, whatever has been added.

``released_api.txt`` is that release's surface, and never changes. Defaults may.
"""

import ast
import inspect
import pkgutil
from pathlib import Path

import pytest
import typer

from rbmkit.cli import app

LINES = Path(__file__).with_name("released_api.txt").read_text("utf-8").splitlines()
COMMANDS = typer.main.get_command(app).commands


def broken_calls(released, function):
    """The ways in which ``function`` refuses or misreads a call that ``released`` allowed."""
    old = ast.parse(f"def old{released}: pass").body[0].args
    ordered = [own.arg for own in old.args]
    named = ordered + [own.arg for own in old.kwonlyargs]
    required = ordered[: len(ordered) - len(old.defaults)]
    required += [own.arg for own, to in zip(old.kwonlyargs, old.kw_defaults, strict=True) if not to]

    new = inspect.signature(function).parameters.values()
    by_place = [own.name for own in new if own.kind is own.POSITIONAL_OR_KEYWORD]
    by_name = by_place + [own.name for own in new if own.kind is own.KEYWORD_ONLY]
    yield from (f"{name} is gone" for name in named if name not in by_name)
    if by_place[: len(ordered)] != ordered:
        yield "the order has changed"
    for own in new:
        if own.name in by_name and own.default is own.empty and own.name not in required:
            yield f"{own.name} is now required"
    kinds = {own.kind.name for own in new}
    for rest, kind in ((old.vararg, "VAR_POSITIONAL"), (old.kwarg, "VAR_KEYWORD")):
        if rest and kind not in kinds:
            yield f"{rest.arg} is gone"


def test_every_released_name_takes_its_released_calls():
    faults = []
    for line in (line for line in LINES if not line.startswith("$")):
        path, bracket, rest = line.partition("(")
        thing = pkgutil.resolve_name(path)
        home, _, name = path.rpartition(".")
        if inspect.ismodule(module := pkgutil.resolve_name(home)) and name not in module.__all__:
            faults.append(f"{path} is not exported")
        if bracket:
            faults += [f"{path}: {fault}" for fault in broken_calls(bracket + rest, thing)]
        elif inspect.isroutine(thing):
            faults.append(f"{path} was an attribute")
    assert faults == []


@pytest.mark.parametrize(
    "command", sorted({line.split()[2] for line in LINES if line.startswith("$")})
)
def test_every_released_command_takes_its_released_flags(command):
    start, parameters = f"$ rbmkit {command} ", COMMANDS[command].params
    released = [line.removeprefix(start).split(" = ") for line in LINES if line.startswith(start)]
    words = [word for spellings, _ in released for word in spellings.split()]
    offered = {word: own for own in parameters for word in (*own.opts, *own.secondary_opts)}
    assert [word for word in words if word not in offered] == []

    arguments = [word for word in words if not word.startswith("-")]
    assert [word for word in offered if not word.startswith("-")][: len(arguments)] == arguments
    had_no_default = [spellings.split()[0] for spellings, default in released if default == "None"]
    assert {own.opts[0] for own in parameters if own.required} <= set(had_no_default)
    switches = [spellings for spellings, default in released if default in ("True", "False")]
    assert all(offered[spellings.split()[0]].is_flag for spellings in switches)


@pytest.mark.parametrize(
    ("function", "faults"),
    [
        (lambda a, b=2, new=0, *, c=3, **more: None, []),
        (lambda a, b=1, **more: None, ["c is gone"]),
        (lambda a, new=0, b=1, *, c=2, **more: None, ["the order has changed"]),
        (lambda a, *, b=1, c=2, **more: None, ["the order has changed"]),
        (lambda a, b=1, *, c, **more: None, ["c is now required"]),
        (lambda a, b=1, *, c=2: None, ["more is gone"]),
    ],
)
def test_the_check_can_fail(function, faults):
    assert list(broken_calls("(a, b=1, *, c=2, **more)", function)) == faults

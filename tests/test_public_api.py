"""The public names, signatures and flags are a promise: add to the snapshot, never take away.

``python -m tests.test_public_api`` rewrites it.
"""

import importlib
import inspect
from pathlib import Path

import typer

from rbmkit.cli import app

SNAPSHOT = Path(__file__).with_name("public_api.txt")
GUIDE = Path(__file__).parent.parent / "docs" / "core.md"
PROMISES = GUIDE.read_text("utf-8").partition("## What is promised")[2]
MODULES = ["", ".cardinality", ".core", ".datasets", ".exceptions", ".nn", ".plot", ".report"]


def is_ours(thing):
    return getattr(getattr(thing, "fget", thing), "__module__", "").startswith("rbmkit")


def is_promised(path, member):
    """The classes of the core promise only what the last table of their guide lists."""
    module, _, name = path.rpartition(".")
    rows = [row for row in PROMISES.splitlines() if f"`{name}`" in row.partition(" | ")[0]]
    return module != "rbmkit.core" or any(f"`{member}`" in row for row in rows)


def public_things():
    for module in (importlib.import_module(f"rbmkit{suffix}") for suffix in MODULES):
        for name in sorted(module.__all__):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path, thing
            for member, own in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                is_code = inspect.isroutine(own) or isinstance(own, property)
                if (
                    is_code
                    and not member.startswith("_")
                    and is_ours(own)
                    and is_promised(path, member)
                ):
                    yield f"{path}.{member}", own


def signature(thing):
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Warning)):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([own.replace(annotation=own.empty) for own in parameters]))


def surface():
    lines = [f"{path}{signature(thing)}" for path, thing in public_things()]
    for name, command in typer.main.get_command(app).commands.items():
        for own in command.params:
            spellings = " ".join([*own.opts, *own.secondary_opts])
            lines.append(f"$ rbmkit {name} {spellings} = {own.default}")
    return lines


def test_the_surface_is_the_snapshot():
    assert surface() == SNAPSHOT.read_text("utf-8").splitlines()


def test_every_public_name_has_a_docstring():
    assert [path for path, thing in public_things() if not inspect.getdoc(thing)] == []


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(surface()) + "\n", "utf-8")

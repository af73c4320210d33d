"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

_LINES_IN_A_LOG = 10

Report = Callable[[float, dict[str, float]], None]


def _summary(entry: dict[str, float]) -> str:
    names = ("activity", "reconstruction_error", "validation_log_likelihood")
    measures = [f"{name.replace('_', ' ')} {entry[name]:.4g}" for name in names if name in entry]
    return ", ".join([f"epoch {entry.get('epoch', 0):.0f}", *measures])


@contextmanager
def progress_bar(title: str) -> Iterator[Report]:
    """Yields ``report(share done, latest history entry)``. A log gets a few plain lines instead."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        lines_written = 0

        def write_line(done: float, entry: dict[str, float]) -> None:
            nonlocal lines_written
            if int(done * _LINES_IN_A_LOG) > lines_written:
                lines_written = int(done * _LINES_IN_A_LOG)
                console.out(f"{title}: {done:.0%}, {_summary(entry)}", highlight=False)

        yield write_line
        return
    columns = title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}"
    with Progress(*columns, console=console) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda done, entry: bar.update(task, completed=done, description=_summary(entry))

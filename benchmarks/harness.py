"""Timing by medians of interleaved repeats, so that drift in the machine hits every side alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """Seconds for one call: the median once warm, and the first, which includes compilation."""

    median: float
    first: float
    call: Callable[[], object] | None = None  # To run again under the profiler.


@dataclass(frozen=True)
class Comparison:
    """One row of the results table. ``at_most`` is the target for ours / theirs."""

    work: str
    against: str
    ours: Timing
    theirs: Timing
    at_most: float | None

    @property
    def ratio(self) -> float:
        return self.ours.median / self.theirs.median


def _seconds(call: Callable[[], object], n_calls: int) -> float:
    start = time.perf_counter()
    for _ in range(n_calls):
        call()
    return (time.perf_counter() - start) / n_calls


def interleaved(
    calls: dict[str, Callable[[], object]], repeats: int = 9, seconds_each: float = 0.1
) -> dict[str, Timing]:
    """Time each call ``repeats`` times in turn, for about ``seconds_each`` a turn."""
    first = {name: _seconds(call, 1) for name, call in calls.items()}
    counts = {name: max(1, int(seconds_each / _seconds(call, 1))) for name, call in calls.items()}
    seen: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            time.sleep(0.15)  # The previous library's worker threads spin for a while.
            seen[name].append(_seconds(call, counts[name]))
    return {name: Timing(statistics.median(seen[name]), first[name], calls[name]) for name in calls}

"""Where a call's time goes, by cProfile. It slows Python a little, so the last share reads high."""

import cProfile
import pstats
import time
from collections.abc import Callable
from pathlib import Path

from rbmkit import kernels
from rbmkit.machine import couplings

PRODUCTS, KERNELS, OPTIMISER, REST = PARTS = (
    "Products",
    "Element-wise kernels",
    "Optimiser",
    "Python and torch calls",
)
_SECONDS = 1.0
_SOURCE = Path(kernels.__file__).parent.parent


def _part(file: str) -> str:
    path = Path(file)
    if file == couplings.__file__:
        return PRODUCTS
    if not path.is_relative_to(_SOURCE / "kernels"):
        return REST
    return {"products": PRODUCTS, "dispatch": REST, "ascent": OPTIMISER}.get(path.stem, KERNELS)


def shares(call: Callable[[], object]) -> dict[str, float]:
    """Each part's share of the time. A part counts whatever it calls, its own Python included.

    So the products inside a fused kernel, as in a small binary update, count as that kernel's.
    """
    profile, start = cProfile.Profile(), time.perf_counter()
    while time.perf_counter() - start < _SECONDS:
        profile.runcall(call)
    stats, found = pstats.Stats(profile), dict.fromkeys(PARTS, 0.0)
    for (file, *_), (*_, callers) in stats.stats.items():
        for (caller, *_), (*_, seconds) in callers.items():
            # Built-in functions and other libraries call back into a part only from within it.
            if (
                _part(file) != REST
                and _part(caller) == REST
                and Path(caller).is_relative_to(_SOURCE)
            ):
                found[_part(file)] += seconds / stats.total_tt
    return found | {REST: 1 - sum(found.values())}

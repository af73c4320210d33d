"""Word that kernels are compiling."""

import functools
import logging


@functools.cache
def announce_compilation() -> None:
    """Explain the wait, once in a process. Unless logging is set up, it goes to standard error."""
    logging.getLogger("rbmkit.kernels").warning(
        "rbmkit is compiling kernels for this machine. Later runs load them from a cache."
    )

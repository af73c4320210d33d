"""Speed and memory beside peers. Run with `make bench DATA=folder`."""

import rbmkit  # noqa: F401 (It limits OpenMP's spinning, if it comes before torch.)

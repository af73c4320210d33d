"""Hot loops: a Numba version for the CPU beside a portable torch version."""

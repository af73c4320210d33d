"""The constants of the random generator, which every backend shares."""

SQUARES_KEY = 0xC8E4FD154CE32F6D
# The constants of SplitMix64, which scatters the rows' counters over the 64-bit range.
GOLDEN, MIX_A, MIX_B = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
UNIFORM_BITS = 23  # The most for which the cell's midpoint is a float32 strictly inside (0, 1).

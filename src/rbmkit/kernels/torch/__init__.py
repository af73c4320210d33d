"""The twins: each operation in plain torch, which defines it. None reads a value on the host."""

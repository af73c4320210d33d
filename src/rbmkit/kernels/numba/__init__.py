"""Kernels for the CPU. A function with a torch twin has its signature; the fused ones have none."""

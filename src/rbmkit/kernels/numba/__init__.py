"""Kernels for the CPU. Each public function has the signature of its torch twin."""

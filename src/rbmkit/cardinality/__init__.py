"""Exact inference under a count constraint."""

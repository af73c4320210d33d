"""Markov chains on a machine."""

"""Partition functions and likelihoods of a machine."""

"""Kinds of unit."""

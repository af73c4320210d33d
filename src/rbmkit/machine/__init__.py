"""Layers, the edges between them, and the two-coloured machine that they make."""

"""The same operations in plain torch, for other devices."""

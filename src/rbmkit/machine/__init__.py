"""The harmonium that every model is."""

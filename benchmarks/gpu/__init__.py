"""Check every model on a GPU, then time it beside its peers. It makes its own data."""

"""Hot loops. Each module here is a set of operations, which ``dispatch`` sends to a backend."""

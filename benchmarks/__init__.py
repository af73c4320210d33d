"""Speed and memory beside peers. Run with `make bench DATA=folder`."""

"""What the rest of a machine does, given the observed entries of rows."""

"""From the user's files and tables to the machine's rows, and back."""

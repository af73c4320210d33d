"""One command for each table or figure in docs/results.md."""

"""`python -m rbmkit`, which is also what torchrun starts."""

import sys

from rbmkit.cli import main

if __name__ == "__main__":
    sys.exit(main())

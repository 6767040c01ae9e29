"""`python -m pytest_padmm` is the `padmm` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())

"""`python -m pytest_padmm` is the `padmm` command."""

import sys

from .cli import main

sys.exit(main())

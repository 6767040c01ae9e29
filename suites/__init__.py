"""The test suites that `pytest --padmm` runs in a checkout, and `--padmm-suite` adds elsewhere."""

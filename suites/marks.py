"""Where the suites' tests run."""

import pytest

ON_A_CARD = pytest.mark.padmm(targets=["cuda", "sm_80", "sm_90", "sm_100"])
ON_HARDWARE = pytest.mark.padmm(targets=["cuda", "cpu"])
NIGHTLY = pytest.mark.padmm(nightly=True)

"""Spare `padmm audit` the start of pytest, which it asks for the folder of baselines."""

from pathlib import Path

import pytest

from pytest_padmm import launch


@pytest.fixture(autouse=True)
def default_baselines(monkeypatch):
    monkeypatch.setattr(launch, "baselines_folder", lambda: Path("baselines"))

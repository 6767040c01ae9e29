PYTHON ?= python3
ARGS ?=
BIN := .venv/bin

.PHONY: check test lint

check: .venv/installed
	$(BIN)/python -m pytest --padmm $(ARGS)

test: .venv/installed
	$(BIN)/python -m pytest tests $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

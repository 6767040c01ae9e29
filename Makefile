PYTHON ?= python3
ARGS ?=
BIN := .venv/bin

.PHONY: check test lint

check: .venv/installed
	$(BIN)/python -m pytest --padmm $(ARGS)

test: .venv/installed tests/site/node_modules
	$(BIN)/python -m pytest tests $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Without npm, the test that opens asv's site is skipped.
tests/site/node_modules: tests/site/package.json
	if command -v npm >/dev/null; then npm install --prefix tests/site --no-package-lock --ignore-scripts --silent && touch $@; fi

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

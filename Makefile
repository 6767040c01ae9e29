PYTHON ?= python3
ARGS ?=
VENV ?= .venv
# A new release would otherwise turn an unchanged commit red.
TORCH ?= torch==2.14.1
MATRIX ?= 2.11.0 2.12.1 2.13.0 2.13.0+cpu 2.14.1 2.15.0 2.16.0
BIN := $(VENV)/bin
# OpenMP's threads otherwise spin while they wait, on cores that the other worker needs.
TESTS := OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n 2 --dist loadgroup
# The tests that start few processes and compile little C++.
QUICK := $(addprefix tests/,codecheck cost gate tensors timing test_source.py test_stored_files.py \
  plugin/test_accounting.py plugin/test_summary.py production/test_align.py run/test_run.py \
  simulate/test_meta.py values/test_allowance.py values/test_numerics.py)

.PHONY: check quick steps test gpu lint matrix nightly

check: $(VENV)/installed
	$(BIN)/python -m pytest --padmm $(ARGS)

quick: $(VENV)/installed
	$(TESTS) $(QUICK) $(ARGS)

steps: $(VENV)/installed
	$(TESTS) tests/script/test_scripts.py tests/run/test_gpu_step.py tests/distributed/test_ranks.py $(ARGS)

test: $(VENV)/installed tests/site/node_modules
	$(TESTS) tests $(ARGS)

gpu: $(VENV)/installed
	$(BIN)/python -m pytest suites --padmm-target cuda $(ARGS)
	$(BIN)/python -m pytest tests -m gpu --padmm-target cuda --padmm-nightly $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

nightly: $(VENV)/installed
	$(BIN)/python -m pytest_padmm nightly $(ARGS)

# With two equals signs, pip would prefer a +cpu build of each version.
matrix:
	@failed=; for version in $(MATRIX); do \
	  $(MAKE) check steps VENV=.venvs/$$version TORCH=torch===$$version || failed="$$failed $$version"; \
	done; test -z "$$failed" || { echo "failed on torch$$failed"; exit 1; }

# Without npm, the test that opens asv's site is skipped.
tests/site/node_modules: tests/site/package.json
	if command -v npm >/dev/null; then npm install --prefix tests/site --no-package-lock --ignore-scripts --silent && touch $@; fi

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' '$(TORCH)'
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# A folder that holds the Emotion data set in emotion/, for the benchmarks.
DATA ?= $(or $(EPISWEEP_TEST_DATA),../shared/data)

# The cores are full of tests, so threads that spin while they wait would slow the others.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal
SLOW := (slow or ray or real)

.PHONY: demo test test-slow test-cluster lint bench gpu-check

demo: .venv/installed
	$(BIN)/episweep run demo --out out/demo

test: .venv/installed-dev
	$(PYTEST) -m "not $(SLOW) and not cluster and not long"

test-slow: .venv/installed-dev
	$(PYTEST) -m "$(SLOW) and not cluster and not long"
	$(PYTEST) --device gpu -m "second_device and not long"

test-cluster: .venv/installed-dev
	$(BIN)/pytest -m cluster tests/search/remote

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks --data "$(DATA)"

# It installs nothing, so it uses .venv only if that is ready. OPTIONS may be `--to FILE` or `--stand-in`.
gpu-check:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check --data "$(DATA)" $(OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch .venv/installed $@

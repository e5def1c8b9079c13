# Each target sets up its own environment in $(VENV) on first use.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-all lint reference notebooks benchmark gpu
.DELETE_ON_ERROR:

demo: $(VENV)/.has-demo
	$(BIN)/python -m experiments.demo

test: CHOSEN = -m "not thorough"
test test-all: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup $(CHOSEN) $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(VENV)/.has-test
	$(BIN)/python -m docs.build_reference

notebooks: $(VENV)/.has-notebooks
	$(BIN)/python -m docs.build_notebooks

benchmark: $(VENV)/.has-experiments
	$(BIN)/python -m experiments.benchmarks

# On a machine with an NVIDIA card.
gpu: $(VENV)/.has-experiments
	$(BIN)/python -m pip install --quiet "jax[cuda13]" torch
	$(BIN)/python -m experiments.benchmarks.accelerator
	$(MAKE) test-all

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

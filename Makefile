# Each target sets up its own environment in $(VENV) on first use.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# scikit-image ships these photographs under CC0.
PHOTOGRAPHS = chelsea.png coffee.png camera.png brick.png grass.png gravel.png

.PHONY: demo test lint benchmark

# The second study reuses what the first compiles.
demo: export JAX_COMPILATION_CACHE_DIR = $(VENV)/compiled
demo: $(VENV)/.has-demo
	$(BIN)/jaxgm study --out study/simulation
	data="$$($(BIN)/python -c 'import skimage; print(skimage.__path__[0])')/data" && \
	$(BIN)/jaxgm study $(PHOTOGRAPHS:%="$$data/%") --out study/photographs

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.has-test
	$(BIN)/python -m experiments.benchmarks.exact_distance

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# A file's tests share kernels, so keeping them on one worker saves compiling those twice.
PYTEST = $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# Any PyTorch from 2.3 on will do. This one is what the tests and the figures were made with.
TORCH ?= torch==2.13.0

.PHONY: demo test test-torch test-bounds lint docs bench

demo: $(VENV)/.installed
	$(BIN)/cavity infer "$$($(BIN)/cavity example)" -e 5=1

test: $(VENV)/.installed-dev
	$(PYTEST)

# PyTorch is large, so `make test` leaves it out.
test-torch: $(VENV)/.installed-dev $(VENV)/.installed-torch
	$(BIN)/pytest -q tests/pytorch src/cavity/torch docs/pytorch.md

# Kernels index without checks. This runs the tests that reach them all on kernels compiled with checks.
KERNEL_TESTS = tests/codes tests/factors tests/sequences tests/learning tests/structure tests/batches tests/test_plan.py $(addprefix tests/inference/,bp checks constraints cuts dual elimination lattice optimise parity planar proofs sampling simplify surveys variational) \
	$(patsubst %,tests/%.py,inference/test_extremes inference/test_limits models/test_spin_models physics/test_population \
	physics/test_sweep)
test-bounds: $(VENV)/.installed-dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-kernels $(PYTEST) -m "not slow" $(KERNEL_TESTS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, as a site in site/. A broken link or a malformed docstring fails the build.
docs: $(VENV)/.installed-docs
	$(BIN)/zensical build --clean --strict

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/run.py $(PARTS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

$(VENV)/.installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[docs]"
	touch $@

$(VENV)/.installed-torch: | $(BIN)/pip
	$(BIN)/pip install -q "$(TORCH)"
	touch $@

# PGMax declares TensorFlow, Jupyter and Sphinx as dependencies, and runs without them.
$(VENV)/.installed-bench: pyproject.toml $(VENV)/.installed-torch | $(BIN)/pip
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/pip install -q --no-deps pgmax==0.6.1
	touch $@

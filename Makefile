# Each target makes a virtual environment if need be, and installs what it lacks.
PYTHON ?= python3
# "tested", "oldest" or "newest": the versions of the dependencies. Each has its own environment.
VERSIONS ?= tested
VENV := .venv$(filter-out -tested,-$(VERSIONS))
BIN := $(VENV)/bin
PINS_tested := constraints.txt
PINS_oldest := constraints-oldest.txt
PINS := $(PINS_$(VERSIONS))
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
# Containers often turn the cache of bytecode off. Each process of a test would then compile sknest.
CACHE_BYTECODE := PYTHONDONTWRITEBYTECODE=
ARM_TESTS := tests/migrations tests/kernels tests/engines tests/model/compiled tests/nn/test_fused.py

ifeq ($(filter tested oldest newest,$(VERSIONS)),)
$(error VERSIONS must be tested, oldest or newest; got "$(VERSIONS)")
endif

.PHONY: demo test lint pytest docs arm

demo: $(VENV)/has-examples
	$(BIN)/python docs/examples/demo.py

test: lint pytest

lint: $(VENV)/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

pytest: $(VENV)/has-test
	$(ONE_THREAD) $(CACHE_BYTECODE) $(BIN)/pytest -n 2 --dist worksteal

docs: $(VENV)/has-docs
	$(BIN)/sphinx-build -W docs docs/_build/html

# The kernels, the engines and the stored models, on an emulated 64-bit Arm processor.
arm: build/arm/python
	$(ONE_THREAD) $(CACHE_BYTECODE) PYTHONPATH="$(CURDIR)" $< -m pytest -n 2 --dist worksteal $(ARM_TESTS)

build/arm/python: tests/arm/install.sh pyproject.toml | $(BIN)/pip
	$(BIN)/pip install uv
	PATH="$(abspath $(BIN)):$$PATH" tests/arm/install.sh $(@D)

# has-NAME records that the extra NAME of pyproject.toml is installed.
$(VENV)/has-%: pyproject.toml $(PINS) | $(BIN)/pip
	$(BIN)/pip install $(PINS:%=--constraint %) --editable ".[$*]"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11))" || { \
		echo "sknest needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12"; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

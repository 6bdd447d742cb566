# Each target makes .venv if need be, and installs what it lacks at the tested versions.
PYTHON ?= python3
BIN := .venv/bin
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

.PHONY: demo test docs

demo: .venv/has-benchmarks
	$(BIN)/python docs/examples/demo.py

test: .venv/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(ONE_THREAD) $(BIN)/pytest -n 2 --dist worksteal

docs: .venv/has-docs
	$(BIN)/sphinx-build -W docs docs/_build/html

# .venv/has-NAME records that the extra NAME of pyproject.toml is installed.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable ".[$*]"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11))" || { \
		echo "sknest needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12"; \
		exit 1; }
	$(PYTHON) -m venv .venv

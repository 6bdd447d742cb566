name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test, docs, demo, pytest VERSIONS=oldest]
        python: ["3.11"]
        include:
          - {target: pytest VERSIONS=newest, python: "3.13"}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints*.txt
      - run: make ${{ matrix.target }}

  other-systems:
    name: pytest on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest, ubuntu-24.04-arm]
    env:
      OMP_NUM_THREADS: 1
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # Windows has no make.
      - run: python -m pip install --constraint constraints.txt --editable ".[test]"
      # The benchmarks measure memory and assemble tables in ways that need Linux.
      - run: python -m pytest -n 2 --dist worksteal --ignore tests/benchmarks

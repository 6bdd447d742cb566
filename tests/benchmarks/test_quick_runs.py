"""Every benchmark runs with --quick, and prints its tables."""

import sys

import pytest

from benchmarks._simulated_device import obstacle
from tests.processes import ROOT, run_module

# Each command, and some of what it prints.
COMMANDS = {
    "approximation": ["| error at 3,500 parameters", "| exp(-x)", "approximation_bits.png"],
    "certificates": ["| abs(sin 7x) | 1 "],
    "certified": ["| Tyre", "| Geometric mean"],
    "decisions": ["| mortgage", "| meddol", "| auto", "| Friedman 1", "| Time over it"],
    "extremes": ["| 30 rows, two classes"],
    "forecasts": ["| A timestamp", "| Least slope"],
    "formulas": ["| Tyre"],
    "gpu": ["| Spiral, a stack of 6"],
    "gpu --device cpu --no-counts": ["| 200 rows"],
    "nesting": ["| concrete", "| Height 3", "| Spiral", "nesting.png"],
    "novelty": ["| A gap in a date", "| hotel_rates", "| drinks"],
    "serving": ["| One row as a dict", "| One row in C", "| explain for the mixture"],
    "speed": ["| NestNet, saved", "| Microseconds to predict one row"],
    "spiral": ["| NestNet | 50    | 7912"],
    "spiral --beyond": ["| zigzag (3, 3)"],
    "streaming": ["| Dask array"],
    "surrogate_search": ["| Branin", "| geometric mean"],
    "surrogate_uses": ["| One more point", "| A pulse", "| Bytes"],
    "tabular --ablation --tuned": ["| one member", "| fixed ReLU, tuned"],
    "teachers": ["| housing", "| Geometric mean"],
    "text": ["| titanic", "| Over CatBoost", "| Over tf-idf"],
    "splits": ["| computers", "| Geometric mean"],
    "theorem": ["| compact", "| slope / theory", "construction.png"],
    "untidy": ["| Three copies"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_quick_run_prints_its_rows(command):
    if command == "gpu" and obstacle():
        pytest.skip(obstacle())
    if command == "streaming" and sys.platform != "linux":
        pytest.skip("the memory cap needs Linux")
    name, *options = command.split()
    printed = run_module(f"benchmarks.{name}", "--quick", *options)
    for row in COMMANDS[command]:
        assert row in printed


def test_every_benchmark_is_run_here_or_has_a_file_of_its_own():
    benchmarks = {path.stem for path in ROOT.glob("benchmarks/[!_]*.py")}
    here = {command.split()[0] for command in COMMANDS}
    elsewhere = {path.stem.removeprefix("test_") for path in ROOT.glob("tests/benchmarks/*.py")}
    assert benchmarks - here - elsewhere == set()

"""The benchmarks of the trained estimators run, and print their tables."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks._simulated_device import obstacle


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("tabular --ablation", "| one member"),
        ("tabular --tuned", "| fixed ReLU, tuned"),
        ("extremes", "| 30 rows, two classes"),
        ("forecasts", "| A timestamp"),
        ("untidy", "| Three copies"),
        ("decisions", "| Time over it"),
        ("certificates", "| abs(sin 7x) | 1 "),
        ("spiral", "| NestNet | 50    | 7912"),
        ("speed", "| Microseconds to predict one row"),
        ("gpu --device cpu", "| 200 rows"),
        pytest.param(
            "gpu",
            "| Spiral, a stack of 6",
            marks=pytest.mark.skipif(bool(obstacle()), reason=str(obstacle())),
        ),
    ],
)
def test_a_quick_run_prints_its_rows(command, row):
    name, *options = command.split()
    arguments = [sys.executable, "-m", f"benchmarks.{name}", "--quick", *options]
    done = subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert row in done.stdout

"""The test functions are the published ones, and the benchmark of surrogates runs."""

import numpy as np
import pytest

from benchmarks import surrogates
from benchmarks._shared.simulators import SIMULATORS


@pytest.mark.parametrize(
    ("name", "point", "least"),
    [
        ("Branin", [np.pi, 2.275], 0.397887),
        ("Hartmann 3", [0.114614, 0.555649, 0.852547], -3.86278),
        ("Hartmann 6", [0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573], -3.32237),
        ("six-hump camel", [0.0898, -0.7126], -1.03163),
        ("Rosenbrock", [1.0] * 5, 0),
    ],
)
def test_a_function_has_its_published_minimum(name, point, least):
    assert SIMULATORS[name](np.array([point]))[0] == pytest.approx(least, abs=1e-5)
    assert SIMULATORS[name].design(1000, 0)[1].min() > least


def test_a_quick_run_prints_its_tables(capsys):
    surrogates.main(["--quick"])
    printed = capsys.readouterr().out
    assert all(row in printed for row in ("| Currin", "| GP: coverage", "| NestNet: log density"))

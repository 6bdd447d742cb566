"""How tight and how quick `certify` is from a formula, on functions from engineering."""

import warnings
from time import process_time
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks._shared.engineering import FORMULAS
from benchmarks._shared.report import command_line, print_table
from benchmarks._shared.simulators import Simulator
from sknest import NestNetRegressor, certify, presets

MODELS = {  # The parameters, and the points that each is fitted on.
    "function_fitting": (presets.function_fitting(), 1000),
    "surrogate": (presets.surrogate(effort="fast", noise=0), 150),
    "defaults": ({}, 1000),
}


def measure(formula: Simulator, params: dict[str, Any], n_points: int) -> list[str]:
    """Return the bound as a share of the range, its ratio to the worst error, and the seconds."""
    X, y = formula.design(n_points, 0)
    model = NestNetRegressor(**params, random_state=0).fit(X, y)
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        start = process_time()
        proof = certify(model, formula, bounds=formula.bounds)
    seconds = process_time() - start
    ratio = proof.error_bound / proof.worst_error
    return [f"{proof.error_bound / np.ptp(y):.0e}", f"{ratio:.1f}", f"{seconds:.1f}"]


def main() -> None:
    quick = command_line(__doc__).parse_args().quick
    rows = []
    for name in ["Tyre"] if quick else FORMULAS:
        row: list[Any] = [name, len(FORMULAS[name].bounds)]
        for params, n_points in MODELS.values():
            if quick:
                params, n_points = params | {"max_iter": 2, "n_estimators": 1}, 50
            row.append(", ".join(measure(FORMULAS[name], params, n_points)))
        rows.append(row)
    print_table(["Bound, ratio, seconds", "Inputs", *MODELS], rows)


if __name__ == "__main__":
    main()

"""`CertifiedApproximator` at a thousandth of the range, beside three other ways to that error.

They are the smallest multilinear table, the smallest tensor Chebyshev series and a ReLU network.
All are compiled as C in float32. It needs gcc, and about half an hour.
"""

import json
import shutil
import tempfile
import warnings
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import sknest
from benchmarks._shared import lookup_c, lookup_tables
from benchmarks._shared.c_timing import time_c_function
from benchmarks._shared.engineering import FORMULAS, HARD_FORMULAS
from benchmarks._shared.report import command_line, geometric_mean, print_table
from benchmarks._shared.simulators import Simulator

TOL_SHARE = 1e-3
RELU_WIDTHS = (6, 8, 12, 16, 24, 32)  # Of its two hidden layers.
FLOAT_BYTES = 4

Result = dict[str, Any]  # Empty if the method found nothing within its limits.


def points_in_box(formula: Simulator, n_points: int, seed: int) -> np.ndarray:
    low, high = np.transpose(formula.bounds)
    return low + lookup_tables.unit_test_points(len(low), n_points, seed) * (high - low)


def worst_error(model: Any, formula: Simulator) -> float:
    X = points_in_box(formula, 40_000, seed=0)
    return float(abs(model.predict(X) - formula(X)).max())


def certified(formula: Simulator, tol: float, path: Path, quick: bool) -> Result:
    model = sknest.CertifiedApproximator(tol=tol, bounds=formula.bounds, random_state=0)
    start = process_time()
    model.fit_function(formula)
    seconds = process_time() - start
    sknest.to_c(model, path)
    # The file also holds the two ends, the centre and the scale of each input.
    n_constants = model.n_parameters_ + 4 * len(formula.bounds)
    return {
        "bytes": FLOAT_BYTES * n_constants,
        "bound": model.error_bound_ / tol,
        "error": worst_error(model, formula) / tol,
        "seconds": seconds,
    }


def table(formula: Simulator, tol: float, path: Path, quick: bool) -> Result:
    values = lookup_tables.smallest_table(formula, tol)
    if values is None:
        return {}
    lookup_c.write_table(path, values, formula.bounds)
    return {"bytes": FLOAT_BYTES * (values.size + 2 * values.ndim)}


def chebyshev(formula: Simulator, tol: float, path: Path, quick: bool) -> Result:
    coefficients = lookup_tables.smallest_series(formula, tol)
    if coefficients is None:
        return {}
    lookup_c.write_series(path, coefficients, formula.bounds)
    return {"bytes": FLOAT_BYTES * (coefficients.size + 2 * coefficients.ndim)}


def relu(formula: Simulator, tol: float, path: Path, quick: bool) -> Result:
    """Return the first width that keeps `tol` on the test points, or else the most accurate."""
    X = points_in_box(formula, 200 if quick else 4096, seed=1)
    fits = []
    for width in RELU_WIDTHS[:1] if quick else RELU_WIDTHS:
        params = sknest.presets.function_fitting(height=1, hidden_layer_sizes=(width, width))
        params |= {"max_iter": 2 if quick else 150, "random_state": 0}
        model = sknest.NestNetRegressor(**params).fit(X, formula(X))
        fits.append((worst_error(model, formula) / tol, width, model))
        if fits[-1][0] <= 1:
            break
    error, _, model = min(fits)
    sknest.to_c(model, path)
    return {"bytes": FLOAT_BYTES * (model.n_parameters_ + 2 * X.shape[1]), "error": error}


METHODS = {"certified": certified, "table": table, "Chebyshev": chebyshev, "ReLU": relu}


def fit(name: str, formula: Simulator, method: str, folder: Path, quick: bool) -> Result:
    """Write the method's C file into the folder, unless an earlier run has."""
    record = folder / f"{name} {method}.json"
    if not record.exists():
        tol = TOL_SHARE * float(np.ptp(formula(points_in_box(formula, 40_000, seed=0))))
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            result = METHODS[method](formula, tol, record.with_suffix(".c"), quick)
        record.write_text(json.dumps(result))
    return json.loads(record.read_text())


def nanoseconds(source: Path, formula: Simulator) -> float:
    low, high = np.transpose(formula.bounds)
    rows = np.random.default_rng(0).uniform(low, high, (4096, len(low))).astype(np.float32)
    return 1e9 * time_c_function(lambda path: shutil.copy(source, path), rows, n_outputs=1)


def describe(result: Result, source: Path, formula: Simulator) -> str:
    if not result:
        return "none"
    miss = f", error {result['error']:.1f}" if result.get("error", 0) > 1 else ""
    return f"{result['bytes']:,} B, {nanoseconds(source, formula):.0f} ns{miss}"


def print_ratios(results: dict[str, dict[str, Result]]) -> None:
    """Compare the bytes on the ordinary formulas, wherever the other method found anything."""
    rows = []
    for label, counts in {"2": [2], "3 and 4": [3, 4]}.items():
        group = [
            results[name]
            for name, formula in FORMULAS.items()
            if name in results and len(formula.bounds) in counts
        ]
        for method in "table", "Chebyshev":
            pairs = [(each["certified"], each[method]) for each in group if each[method]]
            ratios = [ours["bytes"] / theirs["bytes"] for ours, theirs in pairs]
            if ratios:
                rows.append([label, method, geometric_mean(ratios), min(ratios), max(ratios)])
    print_table(["Inputs", "Bytes over those of", "Geometric mean", "Least", "Most"], rows)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--folder", type=Path, help="keeps the fits, so that a run can resume")
    arguments = parser.parse_args()
    folder = (arguments.folder or Path(tempfile.mkdtemp(prefix="sknest-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    formulas = {"Tyre": FORMULAS["Tyre"]} if arguments.quick else FORMULAS | HARD_FORMULAS

    results = {
        name: {method: fit(name, formula, method, folder, arguments.quick) for method in METHODS}
        for name, formula in formulas.items()
    }
    rows = []
    for name, formula in formulas.items():
        ours = results[name]["certified"]
        row = [name, len(formula.bounds), f"{ours['bound']:.2f}", f"{ours['error']:.2f}"]
        row.append(f"{ours['seconds']:.0f}")
        for method, result in results[name].items():
            row.append(describe(result, folder / f"{name} {method}.c", formula))
        rows.append(row)
    print_table(["Function", "Inputs", "Bound", "Error", "Seconds", *METHODS], rows)
    print_ratios(results)


if __name__ == "__main__":
    main()

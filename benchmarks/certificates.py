"""How tight and how quick `certify` is for a black box, in one to three dimensions."""

import warnings
from time import process_time
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks._shared.report import command_line, print_table
from benchmarks.approximation import Target
from sknest import NestNetRegressor, certify, presets

TARGETS = [
    Target("abs(sin 7x)", 1, lambda x: np.abs(np.sin(7 * x)), 7),
    Target("sin 3x, with a spike", 1, lambda x: np.sin(3 * x) + spike(1e-5, x - 0.3217), 50_003),
    Target("cone", 2, lambda x, y: np.hypot(x - 0.37, y - 0.37), 1),
    Target("exp(sin πx + y²)", 2, lambda x, y: np.exp(np.sin(np.pi * x) + y**2), 18),
    Target("xy, with a spike", 2, lambda x, y: x * y + spike(1e-3, x - 0.3217, y - 0.71), 502),
    Target("ball", 3, lambda x, y, z: np.hypot(np.hypot(x - 0.4, y - 0.5), z - 0.6), 1),
    Target("sin(3xy) + z²", 3, lambda x, y, z: np.sin(3 * x * y) + z**2, 4.7),
]
MODELS = {
    "defaults": {},
    "one member": {"n_estimators": 1},
    "function_fitting": presets.function_fitting(),
}


def spike(radius: float, *offsets: np.ndarray) -> np.ndarray:
    """A cone of height 1/2, which no training point and hardly a test point falls on."""
    return (1 - np.sqrt(sum(offset**2 for offset in offsets)) / radius).clip(min=0) / 2


def measure(target: Target, params: dict[str, Any], n_rows: int, max_evaluations: int) -> list[str]:
    """Fit a model and certify it. Return the cells of its row."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, target.d))
    X_test = rng.random((20_000, target.d))
    model = NestNetRegressor(**params, random_state=0).fit(X, target(X))
    sampled_error = np.abs(model.predict(X_test) - target(X_test)).max()

    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        start = process_time()
        certificate = certify(
            model,
            target,
            lipschitz=target.lipschitz,
            bounds=[(0, 1)] * target.d,
            max_evaluations=max_evaluations,
        )
    seconds = process_time() - start
    return [
        f"{sampled_error:.2g}",
        f"{certificate.worst_error:.2g}",
        f"{certificate.error_bound:.2g}",
        f"{certificate.error_bound / certificate.worst_error:.2f}",
        f"{certificate.n_evaluations:,}",
        f"{seconds:.1f}",
    ]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--max-evaluations", type=int, default=10**8, help="of f, for each model")
    args = parser.parse_args()
    targets = TARGETS[:1] if args.quick else TARGETS
    n_rows = 100 if args.quick else 1000
    overrides = {"max_iter": 2} if args.quick else {}

    rows = []
    for target in targets:
        for name, params in MODELS.items():
            cells = measure(target, params | overrides, n_rows, args.max_evaluations)
            rows.append([target.name, target.d, name, *cells])
    errors = ["On 20,000 random points", "Worst found", "Bound"]
    print_table(["Target", "Inputs", "Model", *errors, "Ratio", "Evaluations", "Seconds"], rows)


if __name__ == "__main__":
    main()

"""How tight and how quick `certify` is, for three kinds of model in one to three dimensions."""

from time import process_time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks._report import command_line, print_table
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
    return (1 - np.sqrt(sum(each**2 for each in offsets)) / radius).clip(min=0) / 2


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--max-evaluations", type=int, default=10**8, help="of f, for each model")
    quick, budget, rows = (args := parser.parse_args()).quick, args.max_evaluations, []
    for target in TARGETS[: 1 if quick else None]:
        rng = np.random.default_rng(0)
        X, X_test = rng.random((100 if quick else 1000, target.d)), rng.random((20_000, target.d))
        claim = {"lipschitz": target.lipschitz, "bounds": [(0, 1)] * target.d}
        claim["max_evaluations"] = budget
        for name, params in MODELS.items():
            model = NestNetRegressor(**params | ({"max_iter": 2} if quick else {}), random_state=0)
            sampled = np.abs(model.fit(X, target(X)).predict(X_test) - target(X_test)).max()
            with threadpool_limits(1):
                start, found = process_time(), certify(model, target, **claim)
            errors = (f"{e:.2g}" for e in (sampled, found.worst_error, found.error_bound))
            ratio, seconds = found.error_bound / found.worst_error, process_time() - start
            costs = f"{ratio:.2f}", f"{found.n_evaluations:,}", f"{seconds:.1f}"
            rows.append([target.name, target.d, name, *errors, *costs])
    errors = "On 20,000 random points", "Worst found", "Bound"
    print_table(["Target", "Inputs", "Model", *errors, "Ratio", "Evaluations", "Seconds"], rows)


if __name__ == "__main__":
    main()

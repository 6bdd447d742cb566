"""What nesting is worth to a student: its error against its parameters, at heights 1 to 3.

All students of a table have one teacher. Each is trained at three learning rates, and the one with
the best fidelity counts. CatBoost and LightGBM train on y, and are cut to the bytes of the student
of height 2: 4 for each parameter and each knot, and at least 4 times the budget. --quick leaves
those two out.

Each finished curve is kept in results/, so the script can be stopped and started again.
"""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

import sknest
from benchmarks._shared import small_trees
from benchmarks._shared.cache import append_row, has_row
from benchmarks._shared.figures import HEIGHT_COLOURS, panels, save_figure
from benchmarks._shared.report import QUICK_PARAMS, RESULTS, command_line, destination, print_table
from benchmarks._shared.tables import TABLES
from sknest._distill import compress, first_student, training
from sknest._model.parts.inputs import FeatureActivations
from sknest.datasets import make_spiral

BUDGETS = 200, 500, 1500, 4000, 10_000, 30_000
RATE_FACTORS = 0.4, 1.0, 2.5
REAL_TABLES = "concrete", "diamonds", "computers", "churn", "spam", "credit"
SPIRAL = "Spiral"
HALF_TURNS = 30
SPIRAL_STEPS_FACTOR = 4  # With the usual number of steps, most students learn nothing of it.


class StudentKind(NamedTuple):
    height: int
    learns_hidden_activation: bool
    style: dict[str, Any]


STUDENTS = {
    "Height 1": StudentKind(1, False, {"color": HEIGHT_COLOURS[1]}),
    # This one tells the feature activations' part from that of the hidden activation.
    "Height 2, hidden ReLU": StudentKind(2, False, {"color": HEIGHT_COLOURS[2], "ls": "--"}),
    "Height 2": StudentKind(2, True, {"color": HEIGHT_COLOURS[2]}),
    "Height 3": StudentKind(3, True, {"color": HEIGHT_COLOURS[3]}),
}
STYLES = {name: kind.style for name, kind in STUDENTS.items()} | {
    "CatBoost": {"color": "#d95f02"},
    "LightGBM": {"color": "#7f7f7f"},
}


class SpiralTeacher:
    """The formula of the two arms, which makes no error. A trained teacher would limit them all."""

    classes_ = np.arange(2)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        a, b = (2 * HALF_TURNS + 4) * (X.to_numpy().T - 0.5)
        logits = 4 * np.cos(np.pi * np.hypot(a, b) - np.arctan2(b, a))
        return special.expit(np.column_stack([logits, -logits]))

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)


def error_rate(y: np.ndarray, probabilities: np.ndarray) -> float:
    return float(np.mean(probabilities.argmax(axis=1) != y))


class NestingTable:
    """A table with its teacher. The error is the RMSE or the log loss, or the spiral's rate."""

    def __init__(self, name: str, quick: bool) -> None:
        self.quick = quick
        self.budgets = BUDGETS[:2] if quick else BUDGETS
        self.n_steps = 50 if quick else compress._N_STEPS
        self.teacher: Any
        if name == SPIRAL:
            self.classify = True
            n_rows = 500 if quick else 20_000
            X, y = make_spiral(n_rows, half_turns=HALF_TURNS, random_state=0)
            X_test, y_test = make_spiral(n_rows, half_turns=HALF_TURNS, random_state=1)
            self.split = [pd.DataFrame(X), pd.DataFrame(X_test), y, y_test]
            self.teacher = SpiralTeacher()
            self.error = error_rate
            self.n_steps *= SPIRAL_STEPS_FACTOR
        else:
            self.classify = TABLES[name].classify
            self.split = TABLES[name].split(seed=0)
            X, _, y, _ = self.split
            kind = sknest.NestNetClassifier if self.classify else sknest.NestNetRegressor
            params = QUICK_PARAMS if quick else {}
            self.teacher = kind(random_state=0, n_jobs=1, device="cpu", **params).fit(X, y)
            self.error = log_loss if self.classify else root_mean_squared_error

    def error_of(self, model: Any) -> float:
        _, X_test, _, y_test = self.split
        predict = model.predict_proba if self.classify else model.predict
        return self.error(y_test, predict(X_test))

    def student_curve(self, kind: StudentKind) -> Iterator[dict[str, Any]]:
        for budget in self.budgets:
            factors = [1.0] if self.quick else RATE_FACTORS
            students = map(partial(self._distill, kind, budget), factors)
            best = max(students, key=lambda student: student.fidelity_["r2"])
            yield {"budget": budget, "bytes": count_bytes(best), "error": self.error_of(best)}

    def _distill(self, kind: StudentKind, budget: int, rate_factor: float) -> Any:
        """None of these settings is a parameter of `sknest.distill`, so they are patched."""

        def spec_at_height(params: dict[str, Any], ensemble: Any) -> Any:
            return first_student.student_spec(params | {"height": kind.height}, ensemble)

        with ExitStack() as patches:
            patches.enter_context(mock.patch.object(compress, "student_spec", spec_at_height))
            patches.enter_context(mock.patch.object(compress, "_N_STEPS", self.n_steps))
            for name in "_BEFORE_PRUNING", "_AFTER_PRUNING":
                stage = getattr(training, name)
                faster = stage._replace(rate=rate_factor * stage.rate)
                patches.enter_context(mock.patch.object(training, name, faster))
            if not kind.learns_hidden_activation:
                patches.enter_context(mock.patch.object(training, "_ACTIVATION_RATE", 0.0))
                patches.enter_context(mock.patch.object(first_student, "_ACTIVATION_INIT", "relu"))
            options = {"max_queries": 2000} if self.quick else {}
            return sknest.distill(
                self.teacher,
                self.split[0],
                max_parameters=budget,
                verbose=0,
                random_state=0,
                **options,
            )

    def tree_curve(self, library: str, byte_limits: list[int]) -> Iterator[dict[str, Any]]:
        errors = small_trees.errors_within(
            library, self.classify, self.split, byte_limits, self.error
        )
        for budget, limit, error in zip(self.budgets, byte_limits, errors, strict=True):
            yield {"budget": budget, "bytes": limit, "error": error}


def count_bytes(student: Any) -> int:
    features = student.nets_[0].architecture.find(FeatureActivations)
    n_knots = 0 if features is None else int((features.n_ramps + 1).sum())
    return 4 * (student.n_parameters_ + n_knots)


def measure(name: str, cache: Path, quick: bool) -> None:
    methods = list(STUDENTS) if quick else list(STYLES)
    missing = [
        method for method in methods if not has_row(cache, {"table": name, "method": method})
    ]
    if not missing:
        return
    table = NestingTable(name, quick)
    teacher_error = table.error_of(table.teacher)
    for method in missing:
        if method in STUDENTS:
            points = list(table.student_curve(STUDENTS[method]))
        else:
            done = pd.read_csv(cache).query("table == @name and method == 'Height 2'")
            byte_limits = np.maximum(done["bytes"], 4 * done["budget"]).tolist()
            points = list(table.tree_curve(method, byte_limits))
        for point in points:
            row = {"table": name, "method": method} | point | {"teacher_error": teacher_error}
            append_row(cache, row, float_format="%.6g")


def report(results: pd.DataFrame, quick: bool) -> None:
    is_spiral = results.table == SPIRAL
    real = results[~is_spiral].assign(
        log_ratio=lambda rows: np.log(rows.error / rows.teacher_error)
    )
    by_table = np.exp(real.pivot_table("log_ratio", ["table", "method"], "budget", sort=False))
    print_table(["Table", "Method", *map(str, by_table)], by_table.reset_index().to_numpy())
    ratios = np.exp(real.pivot_table("log_ratio", "method", "budget", sort=False))
    spiral = results[is_spiral].pivot_table("error", "method", "budget", sort=False)

    figure, axes = panels(1, 2, (10, 4))
    titles = "Real tables", SPIRAL
    labels = "Error over the mixture's", "Share misclassified"
    for ax, errors, title, label in zip(axes, (ratios, spiral), titles, labels, strict=True):
        print_table([f"{title}: {label}", *map(str, errors)], errors.itertuples())
        for method, curve in errors.iterrows():
            ax.plot(curve.index, curve, marker="o", markersize=3, label=method, **STYLES[method])
        ax.set(title=title, xscale="log", xlabel="max_parameters", ylabel=label)
    axes[0].axhline(1, color="0.8", linewidth=0.8, zorder=0)
    axes[0].legend(frameon=False)
    save_figure(figure, "nesting.png", quick)


def main() -> None:
    args = command_line(__doc__).parse_args()
    cache = destination(RESULTS, "nesting.csv", args.quick)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* far outside (its|their) training range")
        warnings.filterwarnings("ignore", "The small network follows its teacher poorly")
        for name in (*(REAL_TABLES[:1] if args.quick else REAL_TABLES), SPIRAL):
            measure(name, cache, args.quick)
    report(pd.read_csv(cache), args.quick)


if __name__ == "__main__":
    main()

"""What a decision rests on: constraints, totals, groups, intervals, explanations and deadlines."""

import math
from itertools import islice
from time import perf_counter, process_time
from typing import Any

import numpy as np
import pandas as pd
import shap
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance, r2_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import sknest
from benchmarks import _spending
from benchmarks._peers import boosting
from benchmarks._report import command_line, geometric_mean, print_table
from benchmarks._tables import MAIN, UNSEEN, Table

TABLES = MAIN | UNSEEN
# The intervals were designed on the regressions in TABLES. These had no part in that.
FRESH = {
    "cps": Table("AER", "CPS1988", "wage", False),
    "auto": Table("ISLR", "Auto", "mpg", False, ("name",)),
    "carseats": Table("ISLR", "Carseats", "Sales", False),
    "texas": Table("ggplot2", "txhousing", "sales", False, ("volume",)),
    "births": Table("openintro", "births14", "weight", False, ("lowbirthweight",)),
    "balances": Table("ISLR", "Credit", "Balance", False, ("ID",)),
}
# Each rises with its first column and falls with its second.
FUNCTIONS = {
    "additive": lambda a, b, c, d: np.tanh(2 * a) - b**3 / 4 + np.sin(2 * c),
    "product": lambda a, b, c, d: np.exp(a / 2) * (1 + c**2) / (1 + np.exp(b)),
    "staircase": lambda a, b, c, d: a + np.sin(4 * a) / 4 - np.floor(b) + c * d,
    "least and most": lambda a, b, c, d: np.minimum(a, -b) + np.maximum(a, c),
}
KNOWN_DIRECTIONS = {
    "concrete": {"cement": 1, "age": 1, "water": -1},
    "diamonds": {"carat": 1},
    "ames": {"Gr_Liv_Area": 1, "Total_Bsmt_SF": 1, "Garage_Area": 1, "Lot_Area": 1},
    "credit": {"Income": 1, "Assets": 1, "Amount": -1},
    "mortgage": {"pirat": 1, "lvrat": 1},
}


def nestnet(classify: bool, quick: bool, **params: Any) -> Any:
    kind = sknest.NestNetClassifier if classify else sknest.NestNetRegressor
    return kind(**({"n_estimators": 1, "max_iter": 2} if quick else {}) | params)


def _split_function(name: str, seed: int) -> list:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(4000, 6)), columns=list("abcdef"))
    y = FUNCTIONS[name](*X.to_numpy().T[:4])
    return train_test_split(X, y + rng.normal(0, 0.2 * y.std(), len(y)), random_state=seed)


def constraints(quick: bool) -> None:
    rows = []
    for name in ["additive", "mortgage"] if quick else [*FUNCTIONS, *KNOWN_DIRECTIONS]:
        classify, scores = name in TABLES and TABLES[name].classify, []
        directions = KNOWN_DIRECTIONS.get(name, {"a": 1, "b": -1})
        for seed in range(1 if quick else 3):
            parts = TABLES[name].split(seed) if name in TABLES else _split_function(name, seed)
            X, X_test, y, y_test = parts
            for cst in None, directions:
                trees = boosting(classify, X, seed)
                trees[-1].set_params(monotonic_cst=cst)
                for model in nestnet(classify, quick, monotonic_cst=cst, random_state=seed), trees:
                    model.fit(X, y)
                    scores.append(
                        roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
                        if classify
                        else r2_score(y_test, model.predict(X_test))
                    )
        free, bound = np.reshape(scores, (-1, 2, 2)).mean(axis=0)
        rows.append([name, *(f"{v:.3f}" for v in np.c_[free, free - bound].ravel())])
    print_table(["Target", "NestNet, free", "Cost", "Boosting, free", "Cost"], rows)


def spending(quick: bool) -> None:
    """HistGradientBoosting has no Tweedie loss, and Poisson's is its nearest."""
    rows = []
    for target, power in ("mdvis", 1), ("totadm", 1), ("meddol", 1.5):
        ours = {"loss": "tweedie", "power": power, "random_state": 0}
        trees = {"loss": "poisson", "early_stopping": True, "random_state": 0}
        bound = {"monotonic_cst": _spending.DIRECTIONS}
        glm = TweedieRegressor(power=power, alpha=1e-3, max_iter=1000)
        for name, model in {
            "GLM": make_pipeline(StandardScaler(), glm),
            "Boosting": HistGradientBoostingRegressor(**trees),
            "Boosting, constraints": HistGradientBoostingRegressor(**trees, **bound),
            "NestNet": nestnet(False, quick, **ours),
            "NestNet, groups": nestnet(False, quick, **ours),
            "NestNet, groups, constraints": nestnet(False, quick, **ours, **bound),
        }.items():
            found = []
            for train, test in islice(_spending.folds(20 if quick else 1), 1 if quick else None):
                X, y, start = train[_spending.COLUMNS], train[target], process_time()
                model.fit(X, y, **({"groups": train["zper"]} if "groups" in name else {}))
                seconds, predicted = process_time() - start, model.predict(test[X.columns])
                deviance = mean_tweedie_deviance(test[target], predicted, power=power)
                totals = model.predict(X).sum() / y.sum(), predicted.sum() / test[target].sum()
                found.append([deviance, *totals, seconds])
            rows.append([target, name, *np.mean(found, axis=0)])
    print_table(["Target", "Model", "Deviance", "Total, training", "Total, test", "CPU s"], rows)


def _judged(y: np.ndarray, ends: np.ndarray) -> list[float]:
    """Return the coverage of all rows, the narrow half and the wide one, and the interval score."""
    low, high = ends.T
    narrow, wide = np.array_split(np.argsort(high - low, kind="stable"), 2)
    miss = np.maximum(low - y, y - high).clip(min=0)
    covered = 100 * (miss == 0)
    return [
        *(covered[rows].mean() for rows in (..., narrow, wide)),
        np.mean(high - low + 20 * miss),
    ]


def intervals(quick: bool) -> None:
    rows = []
    tables = {name: table for name, table in (TABLES | FRESH).items() if not table.classify}
    for name in ["auto"] if quick else tables:
        found = []
        for seed in range(1 if quick else 4):
            X, X_test, y, y_test = tables[name].split(seed)
            ours = nestnet(False, quick, random_state=seed).fit(X, y).predict_interval(X_test)
            trees, ends = boosting(False, X, seed), []
            for level in 0.05, 0.95:
                trees[-1].set_params(loss="quantile", quantile=level)
                ends.append(trees.fit(X, y).predict(X_test))
            found.append([_judged(y_test, each) for each in (ours, np.sort(ends, axis=0).T)])
        ours, theirs = np.mean(found, axis=0)
        rows.append([name, len(X), *ours[:3].round(1), theirs[0].round(1), ours[3] / theirs[3]])
    header = ["Table", "Rows", "Covered, %", "Narrow half", "Wide half", "Boosting's, %"]
    print_table([*header, "Score over boosting's"], rows)
    print("Geometric mean of the last column:", geometric_mean(row[-1] for row in rows), "\n")


def _enumerated(predict: Any, row: np.ndarray, background: np.ndarray) -> np.ndarray:
    n = len(row)
    masks = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)
    blends = np.where(masks[:, None], row, background).reshape(-1, n)
    worth = predict(blends).reshape(2**n, -1).mean(axis=1)
    share = np.array([1 / (n * math.comb(n - 1, min(size, n - 1))) for size in masks.sum(axis=1)])
    lacking = [np.flatnonzero(~column) for column in masks.T]
    return np.array([share[s] @ (worth[s + 2**j] - worth[s]) for j, s in enumerate(lacking)])


def _timed(function: Any, *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = perf_counter()
    result = function(*arguments, **options)
    return perf_counter() - start, result


def explanations(quick: bool) -> None:
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(2000, 8))
    concrete, _, strength, _ = TABLES["concrete"].split(0)
    years = next(_spending.folds(1))[0].sample(5000, random_state=0)
    problems = {
        "Friedman 1": make_friedman1(2000, n_features=8, noise=0.5, random_state=0),
        "A product of three": (normal, normal[:, :3].prod(axis=1) + normal[:, 3]),
        "concrete": (concrete.to_numpy(float), strength),
        "RandHIE's visits": (years[_spending.COLUMNS].to_numpy(float), years["mdvis"]),
    }
    rows, (n_rows, n_others) = [], (2, 5) if quick else (20, 100)
    for name, (X, y) in islice(problems.items(), 1 if quick else None):
        for effort in ["normal"] if quick else ["normal", "plain"]:
            model = nestnet(False, quick, effort=effort, random_state=0)
            model.fit(X, y)
            background, some = np.split(X[rng.permutation(len(X))[: n_others + n_rows]], [n_others])
            theirs = shap.PermutationExplainer(model.predict, background, seed=0)
            theirs(some[:1], silent=True)  # It compiles on its first call.
            times, values = [], []
            for count in 1, n_rows:
                ours = [_timed(sknest.explain, model, some[:count], background) for _ in range(3)]
                seconds, permuted = _timed(theirs, some[:count], silent=True)
                times += [1000 * (best := min(each[0] for each in ours)) / count, seconds / best]
                values = [ours[0][1].values, permuted.values]
            errors = ["-", "-"]
            if X.shape[1] <= 8:
                exact = np.array([_enumerated(model.predict, row, background) for row in some])
                sizes = np.abs(exact).sum(axis=1)
                errors = [f"{(np.abs(v - exact).sum(axis=1) / sizes).max():.3f}" for v in values]
            rows.append([name, effort, *errors, *(f"{each:.0f}" for each in times)])
    speeds = ["One row, ms", "Times faster", f"Each of {n_rows}, ms", "Times faster"]
    print_table(["Target", "Effort", "Worst error", "shap's", *speeds], rows)


def deadlines(quick: bool) -> None:
    rows, limits = [], [0.3] if quick else [0.3, 1, 3, 10]
    cases = [(2000, "auto"), (20_000, "auto"), (200_000, "auto"), (20_000, "torch")]
    for n_rows, engine in cases[: 1 if quick else None]:
        X, y = make_friedman1(n_rows + 5000, n_features=20, noise=1, random_state=0)
        model = sknest.NestNetRegressor(engine=engine, max_time=0.1, random_state=0)
        model.fit(X[:100], y[:100])  # Compiles.
        for limit in limits:
            seconds, _ = _timed(model.set_params(max_time=limit).fit, X[:n_rows], y[:n_rows])
            score = model.score(X[n_rows:], y[n_rows:])
            rows.append(
                [n_rows, engine, limit, f"{seconds / limit:.2f}", model.n_estimators_, score]
            )
    print_table(["Rows", "Engine", "max_time", "Time over it", "Members", "R2"], rows)


def main() -> None:
    parts = {f.__name__: f for f in (constraints, spending, intervals, explanations, deadlines)}
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.only:
            parts[name](arguments.quick)


if __name__ == "__main__":
    main()

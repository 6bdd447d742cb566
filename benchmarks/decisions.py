"""What a decision rests on: constraints, totals, groups, intervals, explanations and deadlines."""

import math
from importlib.util import find_spec
from itertools import product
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
from benchmarks._shared import spending as rand_hie
from benchmarks._shared.intervals import interval_score, is_covered
from benchmarks._shared.peers import boosting, catboost
from benchmarks._shared.report import command_line, geometric_mean, print_table
from benchmarks._shared.tables import TABLES, TableSource

# The intervals were designed on the regressions in TABLES. These had no part in that.
FRESH = {
    "cps": TableSource("AER", "CPS1988", "wage", False),
    "auto": TableSource("ISLR", "Auto", "mpg", False, ("name",)),
    "carseats": TableSource("ISLR", "Carseats", "Sales", False),
    "texas": TableSource("ggplot2", "txhousing", "sales", False, ("volume",)),
    "births": TableSource("openintro", "births14", "weight", False, ("lowbirthweight",)),
    "balances": TableSource("ISLR", "Credit", "Balance", False, ("ID",)),
}
# Each rises with its first column and falls with its second.
FUNCTIONS = {
    "additive": lambda a, b, c, d: np.tanh(2 * a) - b**3 / 4 + np.sin(2 * c),
    "product": lambda a, b, c, d: np.exp(a / 2) * (1 + c**2) / (1 + np.exp(b)),
    "staircase": lambda a, b, c, d: a + np.sin(4 * a) / 4 - np.floor(b) + c * d,
    "least and most": lambda a, b, c, d: np.minimum(a, -b) + np.maximum(a, c),
}
SMALL_MODEL = {"max_parameters": 10_000}
KNOWN_DIRECTIONS = {
    "concrete": {"cement": 1, "age": 1, "water": -1},
    "diamonds": {"carat": 1},
    "ames": {"Gr_Liv_Area": 1, "Total_Bsmt_SF": 1, "Garage_Area": 1, "Lot_Area": 1},
    "credit": {"Income": 1, "Assets": 1, "Amount": -1},
    "mortgage": {"pirat": 1, "lvrat": 1},
}


def nestnet(classify: bool, quick: bool, **params: Any) -> Any:
    kind = sknest.NestNetClassifier if classify else sknest.NestNetRegressor
    if quick:
        params |= {"n_estimators": 1, "max_iter": 2}
    return kind(**params)


def _split_function(name: str, seed: int) -> list:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(4000, 6)), columns=list("abcdef"))
    y = FUNCTIONS[name](*X.to_numpy().T[:4])
    return train_test_split(X, y + rng.normal(0, 0.2 * y.std(), len(y)), random_state=seed)


def _constraint_scores(name: str, seed: int, quick: bool) -> list[list[float]]:
    """Return the scores of the NestNet and of boosting: first free, and then constrained."""
    if name in TABLES:
        classify = TABLES[name].classify
        directions = KNOWN_DIRECTIONS[name]
        X, X_test, y, y_test = TABLES[name].split(seed)
    else:
        classify = False
        directions = {"a": 1, "b": -1}
        X, X_test, y, y_test = _split_function(name, seed)

    def score(model: Any) -> float:
        model.fit(X, y)
        if classify:
            return roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
        return r2_score(y_test, model.predict(X_test))

    scores = []
    for monotonic_cst in None, directions:
        net = nestnet(classify, quick, monotonic_cst=monotonic_cst, random_state=seed)
        trees = boosting(classify, X, seed)
        trees[-1].set_params(monotonic_cst=monotonic_cst)
        scores.append([score(net), score(trees)])
    return scores


def constraints(quick: bool) -> None:
    names = ["additive", "mortgage"] if quick else [*FUNCTIONS, *KNOWN_DIRECTIONS]
    seeds = range(1 if quick else 3)
    rows = []
    for name in names:
        free, constrained = np.mean([_constraint_scores(name, s, quick) for s in seeds], axis=0)
        cost = free - constrained
        rows.append([name, *(f"{value:.3f}" for value in (free[0], cost[0], free[1], cost[1]))])
    print_table(["Target", "NestNet, free", "Cost", "Boosting, free", "Cost"], rows)


def _spending_models(power: float, quick: bool) -> dict[str, Any]:
    """HistGradientBoosting has no Tweedie loss, and Poisson's is its nearest."""
    net = {"loss": "tweedie", "power": power, "random_state": 0}
    trees = {"loss": "poisson", "early_stopping": True, "random_state": 0}
    constrained = {"monotonic_cst": rand_hie.DIRECTIONS}
    glm = TweedieRegressor(power=power, alpha=1e-3, max_iter=1000)
    return {
        "GLM": make_pipeline(StandardScaler(), glm),
        "Boosting": HistGradientBoostingRegressor(**trees),
        "Boosting, constraints": HistGradientBoostingRegressor(**trees, **constrained),
        "NestNet": nestnet(False, quick, **net),
        "NestNet, groups": nestnet(False, quick, **net),
        "NestNet, groups, constraints": nestnet(False, quick, **net, **constrained),
    }


def spending(quick: bool) -> None:
    folds = [next(rand_hie.folds(step=20))] if quick else list(rand_hie.folds(step=1))
    rows = []
    for target, power in ("mdvis", 1), ("totadm", 1), ("meddol", 1.5):
        for name, model in _spending_models(power, quick).items():
            by_fold = []
            for train, test in folds:
                X, y = train[rand_hie.COLUMNS], train[target]
                fit_params = {"groups": train["zper"]} if "groups" in name else {}
                start = process_time()
                model.fit(X, y, **fit_params)
                seconds = process_time() - start
                predicted = model.predict(test[X.columns])
                deviance = mean_tweedie_deviance(test[target], predicted, power=power)
                training_total = model.predict(X).sum() / y.sum()
                test_total = predicted.sum() / test[target].sum()
                by_fold.append([deviance, training_total, test_total, seconds])
            rows.append([target, name, *np.mean(by_fold, axis=0)])
    print_table(["Target", "Model", "Deviance", "Total, training", "Total, test", "CPU s"], rows)


def _judge(y: np.ndarray, ends: np.ndarray) -> list[float]:
    """Return the coverage of all rows, the narrow half and the wide one, and the interval score."""
    by_width = np.argsort(ends[:, 1] - ends[:, 0], kind="stable")
    narrow, wide = np.array_split(by_width, 2)
    covered = np.where(is_covered(y, ends), 100, 0)
    return [covered.mean(), covered[narrow].mean(), covered[wide].mean(), interval_score(y, ends)]


def _boosted_interval(
    X: pd.DataFrame, y: np.ndarray, X_test: pd.DataFrame, seed: int
) -> np.ndarray:
    trees = boosting(False, X, seed)
    ends = []
    for level in 0.05, 0.95:
        trees[-1].set_params(loss="quantile", quantile=level)
        ends.append(trees.fit(X, y).predict(X_test))
    return np.sort(ends, axis=0).T


def intervals(quick: bool) -> None:
    rows = []
    tables = {name: table for name, table in (TABLES | FRESH).items() if not table.classify}
    names = ["auto"] if quick else list(tables)
    seeds = range(1 if quick else 4)
    for name in names:
        by_seed = []
        for seed in seeds:
            X, X_test, y, y_test = tables[name].split(seed)
            net_ends = nestnet(False, quick, random_state=seed).fit(X, y).predict_interval(X_test)
            boosted_ends = _boosted_interval(X, y, X_test, seed)
            by_seed.append([_judge(y_test, net_ends), _judge(y_test, boosted_ends)])
        ours, theirs = np.mean(by_seed, axis=0)
        rows.append([name, len(X), *ours[:3].round(1), theirs[0].round(1), ours[3] / theirs[3]])
    header = ["Table", "Rows", "Covered, %", "Narrow half", "Wide half", "Boosting's, %"]
    print_table([*header, "Score over boosting's"], rows)
    print("Geometric mean of the last column:", geometric_mean(row[-1] for row in rows), "\n")


def _exact_shapley_values(predict: Any, row: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Go through every coalition of columns. Coalition i holds column j if bit j of i is set."""
    n = len(row)
    masks = (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)
    masked_rows = np.where(masks[:, None], row, background).reshape(-1, n)
    payoffs = predict(masked_rows).reshape(2**n, -1).mean(axis=1)
    sizes = masks.sum(axis=1)
    weights = np.array([1 / (n * math.comb(n - 1, min(size, n - 1))) for size in sizes])
    values = []
    for column in range(n):
        without = np.flatnonzero(~masks[:, column])
        values.append(weights[without] @ (payoffs[without + 2**column] - payoffs[without]))
    return np.array(values)


def _timed(function: Any, *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = perf_counter()
    result = function(*arguments, **options)
    return perf_counter() - start, result


def _compare_with_shap(model: Any, X: np.ndarray, background: np.ndarray) -> list[str]:
    """Return the worst errors of both, then the time and the speed-up for one row and for all."""
    explainer = shap.PermutationExplainer(model.predict, background, seed=0)
    explainer(X[:1], silent=True)  # It compiles on its first call.
    speeds = []
    for n_rows in 1, len(X):
        runs = [_timed(sknest.explain, model, X[:n_rows], background) for _ in range(3)]
        our_seconds = min(seconds for seconds, _ in runs)
        their_seconds, theirs = _timed(explainer, X[:n_rows], silent=True)
        speeds += [f"{1000 * our_seconds / n_rows:.0f}", f"{their_seconds / our_seconds:.0f}"]
    if X.shape[1] > 8:  # There are too many coalitions to go through.
        return ["-", "-", *speeds]

    _, ours = runs[0]
    exact = np.array([_exact_shapley_values(model.predict, row, background) for row in X])
    errors = []
    for explanation in ours, theirs:
        relative = np.abs(explanation.values - exact).sum(axis=1) / np.abs(exact).sum(axis=1)
        errors.append(f"{relative.max():.3f}")
    return [*errors, *speeds]


def explanations(quick: bool) -> None:
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(2000, 8))
    concrete, _, strength, _ = TABLES["concrete"].split(0)
    years = next(rand_hie.folds(step=1))[0].sample(5000, random_state=0)
    problems = {
        "Friedman 1": make_friedman1(2000, n_features=8, noise=0.5, random_state=0),
        "A product of three": (normal, normal[:, :3].prod(axis=1) + normal[:, 3]),
        "concrete": (concrete.to_numpy(float), strength),
        "RandHIE's visits": (years[rand_hie.COLUMNS].to_numpy(float), years["mdvis"]),
    }
    if quick:
        names = ["Friedman 1"]
        efforts = ["normal"]
        n_rows = 2
        n_background = 5
    else:
        names = list(problems)
        efforts = ["normal", "plain"]
        n_rows = 20
        n_background = 100

    rows = []
    for name, effort in product(names, efforts):
        X, y = problems[name]
        model = nestnet(False, quick, effort=effort, random_state=0).fit(X, y)
        shuffled = X[rng.permutation(len(X))]
        background = shuffled[:n_background]
        explained = shuffled[n_background : n_background + n_rows]
        rows.append([name, effort, *_compare_with_shap(model, explained, background)])
    speeds = ["One row, ms", "Times faster", f"Each of {n_rows}, ms", "Times faster"]
    print_table(["Target", "Effort", "Worst error", "shap's", *speeds], rows)


def _seconds_to_explain(model: Any, X: pd.DataFrame, background: pd.DataFrame) -> float:
    return min(_timed(sknest.explain, model, X, background)[0] for _ in range(3))


def _catboost_seconds(classify: bool, X: pd.DataFrame, y: Any, explained: pd.DataFrame) -> float:
    """Return the time of default CatBoost's own Shapley values."""
    from catboost import Pool

    as_categories, model = catboost(classify, X, seed=0).fit(X, y)
    pool = Pool(as_categories.transform(explained), cat_features=model.get_cat_feature_indices())
    options = {"type": "ShapValues", "thread_count": 1}
    return min(_timed(model.get_feature_importance, pool, **options)[0] for _ in range(3))


def _sampling_error(model: Any, X: pd.DataFrame, background: pd.DataFrame) -> float:
    """Estimate the mean error from two calls. A background row's orders follow its position."""
    first, second = (
        sknest.explain(model, X, rows).values.reshape(len(X), -1)
        for rows in (background, background.sample(frac=1, random_state=0))
    )
    errors = abs(first - second).sum(axis=1) / math.sqrt(2)
    return np.mean(errors / (abs(first + second).sum(axis=1) / 2))


def explanation_speed(quick: bool) -> None:
    names = ["sacramento"] if quick else ["concrete", "sacramento", "credit", "churn", "cells"]
    n_small, n_mixture, n_background = (2, 2, 5) if quick else (500, 50, 100)
    rows = []
    for name in names:
        classify = TABLES[name].classify
        X, _, y, _ = TABLES[name].split(0)
        background = X[-n_background:]

        mixture = nestnet(classify, quick, random_state=0).fit(X, y)
        seconds = _seconds_to_explain(mixture, X[:n_mixture], background)
        error = _sampling_error(mixture, X[:n_mixture], background)
        row = [name, X.shape[1], f"{1000 * seconds / n_mixture:.1f}", f"{error:.3f}"]

        small = nestnet(classify, quick, random_state=0, **SMALL_MODEL).fit(X, y)
        seconds = _seconds_to_explain(small, X[:n_small], background)
        ratio = "-"
        if find_spec("catboost") and not quick:
            ratio = f"{seconds / _catboost_seconds(classify, X, y, X[:n_small]):.2f}"
        rows.append([*row, small.n_parameters_, f"{seconds:.2f}", ratio])
    header = ["Table", "Columns", "The mixture, ms a row", "Its mean error", "Small model's size"]
    print_table([*header, f"Its {n_small} rows, s", "Over CatBoost's time"], rows)


def deadlines(quick: bool) -> None:
    limits = [0.3, 1, 3, 10]
    cases = [(2000, "auto"), (20_000, "auto"), (200_000, "auto"), (20_000, "torch")]
    if quick:
        limits = limits[:1]
        cases = cases[:1]
    rows = []
    for n_rows, engine in cases:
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


PARTS = {
    "constraints": constraints,
    "spending": spending,
    "intervals": intervals,
    "explanations": explanations,
    "explanation_speed": explanation_speed,
    "deadlines": deadlines,
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.only:
            PARTS[name](arguments.quick)


if __name__ == "__main__":
    main()

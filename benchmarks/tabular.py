"""The default estimators on real tables, as ratios to HistGradientBoosting with early stopping.

Everything runs on one thread. The slow peers are read from results/tabular_peers.csv; delete a
row to measure it again. They were timed on a slower processor, so their times overstate
their cost. They are optional: pip install catboost pytabkit.
"""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

import sknest
from benchmarks._shared.cache import append_row
from benchmarks._shared.peers import PEERS
from benchmarks._shared.report import (
    QUICK_PARAMS,
    RESULTS,
    command_line,
    geometric_mean,
    print_table,
)
from benchmarks._shared.tables import MAIN, TABLES, UNSEEN
from sknest._estimators import recipes

BASELINE = "HistGradientBoosting"
CACHE = RESULTS / "tabular_peers.csv"
FIXED_RELU: dict[str, Any] = {"activation_init": "relu", "activation_lr_factor": 0.0}
ABLATIONS: dict[str, dict[str, Any]] = {
    "height 1": {"height": 1},
    "height 3": {"height": 3},
    "no feature activations": {"feature_channels": 0},
    "fixed ReLU": FIXED_RELU,
    "fixed ReLU, no feature activations": FIXED_RELU | {"feature_channels": 0},
    "one recipe": {"effort": "plain"},
    "one member": {"n_estimators": 1},
}
SCALES = [(1, 1), (0.5, 1), (2, 1), (1, 0.5), (1, 2)]  # Of every recipe's rate and decay.
TUNED: dict[str, dict[str, Any]] = {"tuned": {}, "fixed ReLU, tuned": FIXED_RELU}
TUNING_SPLIT = 3


def nestnet(classify: bool, X: pd.DataFrame, seed: int, **params: Any) -> Any:
    kind = sknest.NestNetClassifier if classify else sknest.NestNetRegressor
    return kind(device="cpu", random_state=seed, **params)


def measure(label: str, build: Callable[..., Any], name: str, split: int) -> dict[str, Any]:
    """Fit one model on one split. The loss is the log loss or the RMSE on the test rows."""
    classify = TABLES[name].classify
    X, X_test, y, y_test = TABLES[name].split(split)
    model = build(classify, X, split)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore" if label in PEERS else "error")
        warnings.filterwarnings("ignore", ".* far outside (its|their) training range")
        start = time.process_time()
        model.fit(X, y)
        seconds = time.process_time() - start
        if classify:
            proba = np.asarray(model.predict_proba(X_test), dtype=float)
            loss = log_loss(y_test, proba / proba.sum(axis=1, keepdims=True))
            error = np.mean(proba.argmax(axis=1) != y_test)
        else:
            loss = root_mean_squared_error(y_test, model.predict(X_test))
            error = np.nan
    row = {"model": label, "table": name, "split": split}
    return row | {"loss": loss, "error": error, "seconds": seconds}


def scaled_recipes(rate: float, decay: float) -> ExitStack:
    """No parameter scales the rates and leaves them unlike, so this patches the recipes."""
    patches = ExitStack()
    for table in recipes.CLASSIFICATION, recipes.REGRESSION:
        scaled = {
            name: recipe._replace(rate=recipe.rate * rate, decay=recipe.decay * decay)
            for name, recipe in table.items()
        }
        patches.enter_context(mock.patch.dict(table, scaled))
    return patches


def tuned(label: str, params: dict[str, Any], names: list[str], splits: range) -> list[dict]:
    """Choose among the scales on a split of their own, and measure the best on the others."""
    build = partial(nestnet, **params)

    def run(scales: tuple[float, float], splits: Iterable[int]) -> list[dict[str, Any]]:
        with scaled_recipes(*scales):
            return [measure(label, build, name, split) for split in splits for name in names]

    def tuning_loss(scales: tuple[float, float]) -> float:
        return geometric_mean(row["loss"] for row in run(scales, [TUNING_SPLIT]))

    best = min(SCALES, key=tuning_loss)
    print(f"{label}: the rate and the decay are best multiplied by {best}.")
    return run(best, splits)


def slow_peer(label: str, names: list[str], splits: range) -> Iterator[dict[str, Any]]:
    """Yield a peer's rows, measuring those that the cache lacks if the peer is installed."""
    rows = pd.read_csv(CACHE).to_dict("records") if CACHE.exists() else []
    cached = {(row["model"], row["table"], row["split"]): row for row in rows}
    if label == "RealMLP":  # It is by far the slowest.
        splits = splits[:1]
    for split in splits:
        for name in names:
            row = cached.get((label, name, split))
            if row is None:
                try:
                    row = measure(label, PEERS[label], name, split)
                except ImportError:
                    print(f"{label} is not installed, and is left out of {name}, split {split}.")
                    continue
                append_row(CACHE, row, float_format="%.6g")
            yield row


def report(results: pd.DataFrame) -> None:
    figures = results.set_index(["model", "table", "split"])
    ratios = figures.div(figures.loc[BASELINE]).reorder_levels(figures.index.names).reset_index()
    models = list(results.model.unique())
    by_table = ratios.pivot_table("loss", "table", "model", aggfunc=geometric_mean, sort=False)
    shown = [model for model in models if model in ("NestNet", *PEERS) and model != BASELINE]
    print_table(["Loss ratio", *shown], by_table[shown].round(3).itertuples())

    def summary(label: str, rows: pd.DataFrame) -> list[object]:
        classifiers = rows[rows.error.notna()]
        regressors = rows[rows.error.isna()]
        columns = [classifiers.loss, regressors.loss, rows.loss, classifiers.error, rows.seconds]
        means = [round(geometric_mean(column), 3) for column in columns]
        return [label, rows.split.nunique(), *means]

    lines = [summary(model, ratios[ratios.model == model]) for model in models]
    lines.append(summary("NestNet, first split", ratios.query("model == 'NestNet' and split == 0")))
    print_table(["Model", "Splits", "Log loss", "RMSE", "Both", "Error rate", "CPU time"], lines)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--ablation", action="store_true", help="also vary the NestNet's parts")
    parser.add_argument("--unseen", action="store_true", help="use tables that were not tuned on")
    parser.add_argument("--tuned", action="store_true", help="also tune it and fixed ReLU alike")
    args = parser.parse_args()
    if args.quick:
        names = ["chile", "concrete"]
        splits = range(1)
        base_params = QUICK_PARAMS
    else:
        names = list(UNSEEN if args.unseen else MAIN)
        splits = range(3)
        base_params = {}

    builders = {"NestNet": partial(nestnet, **base_params), BASELINE: PEERS[BASELINE]}
    if args.ablation:
        for label, params in ABLATIONS.items():
            builders[label] = partial(nestnet, **base_params | params)
    for label in "NestNet", BASELINE:
        measure(label, builders[label], "concrete", 0)  # Loads or compiles the kernels, untimed.
    rows = [
        measure(label, build, name, split)
        for name in names
        for split in splits
        for label, build in builders.items()
    ]

    if args.tuned:
        tuned_names = ["concrete"] if args.quick else names
        for label, params in TUNED.items():
            rows += tuned(label, base_params | params, tuned_names, splits)
    peers = ["MLP", "CatBoost"]
    if not args.unseen:
        peers.append("RealMLP")
    for label in peers:
        rows += slow_peer(label, names, splits)
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()

"""Boosted trees that are cut to a number of bytes.

Bytes are counted as for a tight format, not as the libraries store their models: 4 for a leaf's
value, and 4 for a threshold with 1 for its column. A LightGBM split has 2 more for its children. A
CatBoost tree has one split for each depth. Both read levels as one-hot columns, since CatBoost's
tables of statistics would outweigh the trees.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

_RATES = 0.05, 0.15, 0.5
_DEPTHS = 2, 4, 6
_MAX_TREES = 3000
_PATIENCE = 100


class Booster(NamedTuple):
    n_trees: int  # Up to its best round on the validation rows.
    bytes_per_tree: int
    predict: Callable[[np.ndarray, int], np.ndarray]  # With so many of its first trees.


def _catboost(classify: bool, rate: float, depth: int, rows: list[np.ndarray]) -> Booster:
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, X_valid, y, y_valid = rows
    kind = CatBoostClassifier if classify else CatBoostRegressor
    model = kind(
        iterations=_MAX_TREES,
        learning_rate=rate,
        depth=depth,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(X, y, eval_set=(X_valid, y_valid), early_stopping_rounds=_PATIENCE)
    method = partial(model.predict_proba if classify else model.predict, thread_count=1)
    n_bytes = 4 * 2**depth + 5 * depth
    return Booster(model.tree_count_, n_bytes, lambda X, count: method(X, ntree_end=count))


def _lightgbm(classify: bool, rate: float, depth: int, rows: list[np.ndarray]) -> Booster:
    import lightgbm

    X, X_valid, y, y_valid = rows
    n_leaves = 2 ** (depth - 1) + 2
    params = {
        "objective": "binary" if classify else "l2",
        "learning_rate": rate,
        "num_leaves": n_leaves,
        "num_threads": 1,
        "verbose": -1,
    }
    model = lightgbm.train(
        params,
        lightgbm.Dataset(X, y),
        _MAX_TREES,
        valid_sets=[lightgbm.Dataset(X_valid, y_valid)],
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )

    def predict(X: np.ndarray, count: int) -> np.ndarray:
        values = np.asarray(model.predict(X, num_iteration=count, num_threads=1))
        return np.column_stack([1 - values, values]) if classify else values

    return Booster(model.best_iteration, 4 * n_leaves + 7 * (n_leaves - 1), predict)


LIBRARIES = {"CatBoost": _catboost, "LightGBM": _lightgbm}


def errors_within(
    library: str,
    classify: bool,
    split: list[Any],
    byte_limits: list[int],
    error: Callable[[np.ndarray, np.ndarray], float],
) -> Iterator[float]:
    """For each limit, choose a rate and a depth on validation rows, and yield the test error."""
    X, X_test, y, y_test = split
    encoded = pd.get_dummies(pd.concat([X, X_test])).to_numpy(float)
    rows = train_test_split(encoded[: len(X)], y, test_size=0.15, random_state=0)
    _, X_valid, _, y_valid = rows
    boosters = [LIBRARIES[library](classify, *pair, rows) for pair in product(_RATES, _DEPTHS)]
    for limit in byte_limits:
        candidates = []
        for booster in boosters:
            count = min(booster.n_trees, limit // booster.bytes_per_tree)
            if count:  # Both libraries take 0 to mean all trees.
                candidates.append((error(y_valid, booster.predict(X_valid, count)), booster, count))
        _, best, count = min(candidates, key=lambda candidate: candidate[0])
        yield error(y_test, best.predict(encoded[len(X) :], count))

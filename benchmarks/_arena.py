"""Twenty of TabArena's tables, its metrics, and a rating among its published results."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from benchmarks._report import RESULTS

PUBLISHED = pd.read_csv(RESULTS / "arena_published.csv", comment="#", index_col="table")
TASKS, OPENML_TASKS = PUBLISHED.pop("task"), PUBLISHED.pop("openml_task")


class Split(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    held_out: np.ndarray  # A mask of the test rows.


def read_split(name: str, repeat: int, folder: Path | None) -> Split:
    """Return fold 0 of one repeat."""
    X, y, held_out = _from_folder(name, repeat, folder) if folder else _from_openml(name, repeat)
    y = y.to_numpy(float) if TASKS[name] == "regression" else pd.factorize(y, sort=True)[0]
    return Split(X, y, held_out)


def _from_folder(name: str, repeat: int, folder: Path) -> tuple:
    listed = pd.read_csv(folder / "index.csv", index_col="name", keep_default_na=False)
    kinds = dict.fromkeys(filter(None, listed.loc[name, "categorical"].split("|")), "category")
    path = folder / "tables" / f"{name}.csv.gz"
    X = pd.read_csv(path, keep_default_na=False, na_values=[""]).astype(kinds)
    folds = [X.pop(f"repeat{each}") for each in range(3)]
    return X, X.pop(X.columns[-1]), folds[repeat].to_numpy() == 0


def _from_openml(name: str, repeat: int) -> tuple:
    import openml

    task = openml.tasks.get_task(int(OPENML_TASKS[name]))
    X, y, *_ = task.get_dataset().get_data(target=task.target_name)
    _, test = task.get_train_test_split_indices(repeat=repeat, fold=0)
    return X, y, np.isin(np.arange(len(y)), test)


def error(task: str, y: np.ndarray, predicted: np.ndarray) -> float:
    match task:
        case "regression":
            return root_mean_squared_error(y, predicted)
        case "binary":
            return 1 - roc_auc_score(y, predicted[:, 1])
    return log_loss(y, predicted, labels=np.arange(predicted.shape[1]))


def ratings(errors: pd.DataFrame) -> pd.Series:
    """Rate the columns by their wins over each other on the rows. The default forest gets 1000.

    These are the Bradley-Terry strengths of greatest likelihood, on Elo's scale.
    """
    table = errors.to_numpy()
    wins = sum((row[:, None] < row) + (row[:, None] == row) / 2 for row in table)

    def misfit(strength: np.ndarray) -> tuple[float, np.ndarray]:
        lead = strength[:, None] - strength
        upsets = wins * special.expit(-lead)
        return -np.sum(wins * special.log_expit(lead)), upsets.sum(axis=0) - upsets.sum(axis=1)

    found = optimize.minimize(misfit, np.zeros(len(wins)), jac=True).x
    elo = pd.Series(found * 400 / np.log(10), errors.columns)
    return elo - elo["RF (default)"] + 1000

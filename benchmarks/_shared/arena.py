"""Twenty of TabArena's tables, its metrics, and a rating among its published results."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from benchmarks._shared.report import RESULTS

PUBLISHED = pd.read_csv(RESULTS / "arena_published.csv", comment="#", index_col="table")
TASKS = PUBLISHED.pop("task")  # "regression", "binary" or "multiclass".
OPENML_TASKS = PUBLISHED.pop("openml_task")


class ArenaSplit(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    is_test: np.ndarray


def read_split(name: str, repeat: int, folder: Path | None) -> ArenaSplit:
    """Return fold 0 of one repeat, from the folder if there is one and else from OpenML."""
    if folder:
        X, y, is_test = _from_folder(name, repeat, folder)
    else:
        X, y, is_test = _from_openml(name, repeat)
    y = y.to_numpy(float) if TASKS[name] == "regression" else pd.factorize(y, sort=True)[0]
    return ArenaSplit(X, y, is_test)


def _from_folder(name: str, repeat: int, folder: Path) -> tuple:
    index = pd.read_csv(folder / "index.csv", index_col="name", keep_default_na=False)
    categorical = index.loc[name, "categorical"].split("|")
    X = pd.read_csv(folder / "tables" / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    X = X.astype({column: "category" for column in categorical if column})
    folds_by_repeat = [X.pop(f"repeat{number}") for number in range(3)]
    y = X.pop(X.columns[-1])
    return X, y, folds_by_repeat[repeat].to_numpy() == 0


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

    def negative_log_likelihood(strength: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and its gradient."""
        lead = strength[:, None] - strength
        upsets = wins * special.expit(-lead)
        return -np.sum(wins * special.log_expit(lead)), upsets.sum(axis=0) - upsets.sum(axis=1)

    strengths = optimize.minimize(negative_log_likelihood, np.zeros(len(wins)), jac=True).x
    elo = pd.Series(strengths * 400 / np.log(10), errors.columns)
    return elo - elo["RF (default)"] + 1000

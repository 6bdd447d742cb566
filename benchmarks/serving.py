"""The size and speed of small models in service, beside default CatBoost in the same run.

Times are of the processor, on one thread, with the kernels loaded. The contenders take turns, get
the same frames, and each figure is the best of its rounds. It needs catboost and gcc. Without
catboost, --quick runs beside HistGradientBoosting.
"""

import math
import pickle
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

import sknest
from benchmarks._shared import peers, timing
from benchmarks._shared.c_timing import time_c_row
from benchmarks._shared.report import QUICK_PARAMS, command_line, geometric_mean, print_table
from benchmarks._shared.tables import TABLES
from sknest._model.compiled import choice

LARGE, SMALL = 10_000, 2_000  # The students' parameters.

race = partial(timing.race, clock=time.process_time)


class Effort(NamedTuple):
    """How much is measured."""

    tables: tuple[str, ...]
    params: dict[str, Any]  # Of every NestNet.
    max_training_rows: int | None
    rounds: int
    n_bulk_rows: int
    n_mixture_rows: int  # The mixture's bulk is smaller, since NumPy predicts it too.
    n_single_rows: int  # Each is predicted in a call of its own.
    n_explained_rows: int
    n_rows_explained_by_mixture: int
    n_background_rows: int


FULL = Effort(
    tables=("concrete", "cells", "churn", "diamonds"),  # The last two have strings.
    params={},
    max_training_rows=None,
    rounds=5,
    n_bulk_rows=50_000,
    n_mixture_rows=10_000,
    n_single_rows=100,
    n_explained_rows=500,
    n_rows_explained_by_mixture=20,
    n_background_rows=100,
)
QUICK = Effort(
    tables=("diamonds",),
    params=QUICK_PARAMS | {"effort": "fast"},
    max_training_rows=200,
    rounds=1,
    n_bulk_rows=300,
    n_mixture_rows=300,
    n_single_rows=2,
    n_explained_rows=2,
    n_rows_explained_by_mixture=1,
    n_background_rows=2,
)


def nestnet(classify: bool, params: dict[str, Any]) -> Any:
    kind = sknest.NestNetClassifier if classify else sknest.NestNetRegressor
    return kind(random_state=0, n_jobs=1, device="cpu", **params)


class CatBoost:
    """The peer. It is called directly, so that no pipeline adds to its time."""

    def __init__(self, classify: bool, X: pd.DataFrame, y: np.ndarray, quick: bool) -> None:
        self.model = peers.catboost(classify, X, seed=0)[-1]
        if quick:
            self.model.set_params(iterations=5)
        self.model.fit(X, y)
        self.predict = partial(predicting_method(self.model), thread_count=1)

    def save(self, path: Path) -> None:
        self.model.save_model(str(path))

    def explain(self, X: pd.DataFrame) -> None:
        from catboost import Pool

        pool = Pool(X, cat_features=self.model.get_cat_feature_indices(), thread_count=1)
        self.model.get_feature_importance(pool, type="ShapValues", thread_count=1)


class Boosting:
    """Stands in for CatBoost in a quick run. `explain` gives its Shapley values."""

    def __init__(self, classify: bool, X: pd.DataFrame, y: np.ndarray) -> None:
        self.model = peers.boosting(classify, X, seed=0).fit(X, y)
        self.predict = predicting_method(self.model)

    def save(self, path: Path) -> None:
        path.write_bytes(pickle.dumps(self.model))

    def explain(self, X: pd.DataFrame) -> None:
        sknest.explain(self.model, X, X[:1])


def predicting_method(model: Any) -> Callable[..., Any]:
    return getattr(model, "predict_proba", model.predict)


def kilobytes(save: Callable[[Path], None]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        save(path)
        return path.stat().st_size / 1000


def one_by_one(predict: Callable[[Any], Any], tables: list[Any]) -> None:
    for table in tables:
        predict(table)


def without_kernels(predict: Callable[[Any], Any], X: pd.DataFrame) -> None:
    with mock.patch.object(choice, "MIN_ROWS", math.inf):
        predict(X)


class Contest:
    """The models of one table. Each method returns some figures, by their labels."""

    def __init__(self, name: str, effort: Effort, quick: bool) -> None:
        self.effort = effort
        classify = TABLES[name].classify
        X, self.X_test, y, self.y_test = TABLES[name].split(seed=0)
        X, y = X[: effort.max_training_rows], y[: effort.max_training_rows]
        self.background = X[: effort.n_background_rows]
        if quick and not find_spec("catboost"):
            self.peer: CatBoost | Boosting = Boosting(classify, X, y)
        else:
            self.peer = CatBoost(classify, X, y, quick)

        self.mixture = nestnet(classify, effort.params)
        self.large = nestnet(classify, effort.params | {"max_parameters": LARGE})
        self.small = nestnet(classify, effort.params | {"max_parameters": SMALL})
        self.small.fit(X, y)  # It loads the kernels.
        fits = (partial(model.fit, X, y) for model in (self.mixture, self.large))
        self.fit_seconds = race(1, *fits)

        self.settings = {
            "The defaults": self.mixture,
            '`effort="fast"`': nestnet(classify, effort.params | {"effort": "fast"}).fit(X, y),
            "`n_estimators=1`": nestnet(classify, effort.params | {"n_estimators": 1}).fit(X, y),
            "`max_parameters=10_000`": self.large,
            "`max_parameters=2_000`": self.small,
        }
        self.metric = log_loss if classify else root_mean_squared_error

    def draw_rows(self, n_rows: int) -> pd.DataFrame:
        return self.X_test.sample(n_rows, replace=True, random_state=0, ignore_index=True)

    def fits_and_files(self) -> dict[str, float]:
        mixture_seconds, large_seconds = self.fit_seconds
        ours = kilobytes(partial(sknest.save, self.large))
        theirs = kilobytes(self.peer.save)
        return {
            "Parameters, the mixture": self.mixture.n_parameters_,
            "Parameters, at 10,000": self.large.n_parameters_,
            "Parameters, at 2,000": self.small.n_parameters_,
            "Fit of the mixture, s": mixture_seconds,
            "Fit at 10,000 / the mixture's": large_seconds / mixture_seconds,
            "File of the peer, kB": theirs,
            "File at 10,000 / the peer's": ours / theirs,
        }

    def bulk(self) -> dict[str, float]:
        X = self.draw_rows(self.effort.n_bulk_rows)
        calls = partial(predicting_method(self.large), X), partial(self.peer.predict, X)
        ours, theirs = race(self.effort.rounds + 1, *calls) / len(X)  # The first loads kernels.
        in_c = time_c_row(self.small, X[:5000])
        return {
            "A row in bulk by the peer, µs": 1e6 * theirs,
            "A row in bulk at 10,000 / the peer's": ours / theirs,
            "One row in C at 2,000 / the peer's in bulk": in_c / theirs,
        }

    def single_rows(self) -> dict[str, float]:
        X = self.draw_rows(self.effort.n_single_rows)
        frames = [X.iloc[[row]] for row in range(len(X))]
        dicts = [[row] for row in X.to_dict("records")]
        predict = predicting_method(self.large)
        as_frame, as_dict, theirs = race(
            self.effort.rounds,
            partial(one_by_one, predict, frames),
            partial(one_by_one, predict, dicts),
            partial(one_by_one, self.peer.predict, frames),
        )
        return {
            "One row as a frame by the peer, µs": 1e6 * theirs / len(X),
            "One row as a frame at 10,000 / the peer's": as_frame / theirs,
            "One row as a dict at 10,000 / the peer's frame": as_dict / theirs,
        }

    def mixture_in_bulk(self) -> dict[str, float]:
        X = self.draw_rows(self.effort.n_mixture_rows)
        predict = predicting_method(self.mixture)
        calls = partial(predict, X), partial(without_kernels, predict, X)
        compiled, in_numpy = race(self.effort.rounds, *calls) / len(X)
        return {
            "A row in bulk by the mixture, µs": 1e6 * compiled,
            "The same / in NumPy alone": compiled / in_numpy,
        }

    def by_setting(self) -> pd.DataFrame:
        """Return a row for each setting, and one for the peer."""
        models = {
            name: (predicting_method(model), partial(sknest.save, model))
            for name, model in self.settings.items()
        }
        models["The peer"] = self.peer.predict, self.peer.save
        peer_error = self.metric(self.y_test, self.peer.predict(self.X_test))
        X = self.draw_rows(self.effort.n_mixture_rows)
        frames = [X.iloc[[row]] for row in range(self.effort.n_single_rows)]

        figures = {}
        for name, (predict, save) in models.items():
            calls = partial(one_by_one, predict, frames), partial(predict, X)
            singly, in_bulk = race(self.effort.rounds, *calls)
            figures[name] = {
                "File, kB": kilobytes(save),
                "One row, µs": 1e6 * singly / len(frames),
                "A row in bulk, µs": 1e6 * in_bulk / len(X),
                "Error / the peer's": self.metric(self.y_test, predict(self.X_test)) / peer_error,
            }
        return pd.DataFrame(figures).T

    def explanations(self) -> dict[str, float]:
        X = self.draw_rows(self.effort.n_explained_rows)
        few_rows = X[: self.effort.n_rows_explained_by_mixture]
        ours, theirs, by_mixture = race(
            min(self.effort.rounds, 2),  # The first round loads kernels.
            partial(sknest.explain, self.large, X, self.background),
            partial(self.peer.explain, X),
            partial(sknest.explain, self.mixture, few_rows, self.background),
        )
        return {
            "Shapley values of 500 rows by the peer, s": theirs * FULL.n_explained_rows / len(X),
            "explain at 10,000 / the peer's": ours / theirs,
            "explain for the mixture, ms a row": 1e3 * by_mixture / len(few_rows),
        }


def measure(contest: Contest) -> dict[str, float]:
    return (
        contest.fits_and_files()
        | contest.bulk()
        | contest.single_rows()
        | contest.mixture_in_bulk()
        | contest.explanations()
    )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, help="in place of the usual four")
    arguments = parser.parse_args()
    effort = QUICK if arguments.quick else FULL
    names = arguments.tables or effort.tables
    with threadpool_limits(1), warnings.catch_warnings():
        # A few test rows lie beyond the range of training, as they would in service.
        warnings.filterwarnings("ignore", ".* far outside (its|their) training range")
        contests = {name: Contest(name, effort, arguments.quick) for name in names}
        figures = pd.DataFrame({name: measure(contest) for name, contest in contests.items()})
        by_setting = pd.concat([contest.by_setting() for contest in contests.values()])
    rows = [[label, *row, geometric_mean(row)] for label, row in figures.iterrows()]
    print_table(["", *names, "Geometric mean"], rows)

    means = by_setting.groupby(level=0, sort=False).agg(geometric_mean)
    print("Geometric means over the tables. One row is given as a frame.")
    print_table(["Setting", *means], [[name, *row] for name, row in means.iterrows()])


if __name__ == "__main__":
    main()

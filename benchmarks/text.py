"""Tables with text: sknest beside CatBoost with text features, and skrub's tabular_pipeline.

Then each table's text alone, beside a linear model on tf-idf. The error is the RMSE or the log
loss. Everything runs on one thread. The two peers are read from results/text_peers.csv; delete a
row to measure it again, which needs: pip install catboost skrub.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

from benchmarks._shared.cache import append_row, has_row
from benchmarks._shared.peers import catboost_estimator
from benchmarks._shared.report import (
    QUICK_PARAMS,
    RESULTS,
    command_line,
    geometric_mean,
    print_table,
)
from benchmarks._shared.text_tables import TEXT_TABLES, TextTable
from sknest import NestNetClassifier, NestNetRegressor

CACHE = RESULTS / "text_peers.csv"
PENALTIES = np.array([0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30])

Builder = Callable[[TextTable, pd.DataFrame, int], Any]


def nestnet(table: TextTable, X: pd.DataFrame, seed: int, **params: Any) -> Any:
    kind = NestNetClassifier if table.classify else NestNetRegressor
    return kind(device="cpu", random_state=seed, **params)


def without_gaps_in_strings(X: pd.DataFrame) -> pd.DataFrame:
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), ""))


def catboost(table: TextTable, X: pd.DataFrame, seed: int) -> Any:
    """It is told which columns are text. Each is also given as a category, as sknest reads it."""

    def prepare(X: pd.DataFrame) -> pd.DataFrame:
        X = without_gaps_in_strings(X)
        return X.assign(**{f"{name} as text": X[name].str.lower() for name in table.text})

    text_features = [f"{name} as text" for name in table.text]
    model = catboost_estimator(table.classify, X, seed, text_features=text_features)
    return make_pipeline(FunctionTransformer(prepare), model)


def skrub(table: TextTable, X: pd.DataFrame, seed: int) -> Any:
    """Its boosting stops early here, as it would otherwise overfit tables of this size."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from skrub import tabular_pipeline

    kind = HistGradientBoostingClassifier if table.classify else HistGradientBoostingRegressor
    return tabular_pipeline(kind(early_stopping=True, random_state=seed))


def linear_on_tf_idf(table: TextTable, X: pd.DataFrame, seed: int) -> Any:
    """Ridge or logistic regression on runs of 2 to 4 characters, with its penalty tuned."""
    vectorizer = partial(TfidfVectorizer, analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    columns = make_column_transformer(*((vectorizer(), name) for name in table.text))
    if table.classify:
        grid = {"C": 1 / PENALTIES}
        search = GridSearchCV(LogisticRegression(max_iter=300), grid, scoring="neg_log_loss", cv=3)
    else:
        search = GridSearchCV(Ridge(), {"alpha": PENALTIES})
    return make_pipeline(FunctionTransformer(without_gaps_in_strings), columns, search)


PEERS: dict[str, Builder] = {"CatBoost": catboost, "skrub": skrub, "tf-idf": linear_on_tf_idf}
TEXT_ALONE = "tf-idf", "sknest, text alone"


def measure(label: str, build: Builder, name: str, split: int) -> dict[str, Any]:
    table = TEXT_TABLES[name]
    X, X_test, y, y_test = table.split(split)
    if label in TEXT_ALONE:
        X, X_test = X[list(table.text)], X_test[list(table.text)]
    model = build(table, X, split)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        model.fit(X, y)
        seconds = time.process_time() - start
        if table.classify:
            error = log_loss(y_test, model.predict_proba(X_test))
        else:
            error = root_mean_squared_error(y_test, model.predict(X_test))
    return {"model": label, "table": name, "split": split, "error": error, "seconds": seconds}


def peer_results(names: list[str], splits: range) -> pd.DataFrame:
    for name in names:
        for split in splits:
            for label, build in PEERS.items():
                if not has_row(CACHE, {"model": label, "table": name, "split": split}):
                    append_row(CACHE, measure(label, build, name, split), float_format="%.6g")
    results = pd.read_csv(CACHE)
    return results[results.table.isin(names) & results.split.isin(splits)]


def report(results: pd.DataFrame, column: str, labels: list[str], baseline: str) -> None:
    """Print the means over the splits, and below them each model's ratio to the baseline."""
    means = results.pivot_table(column, "table", "model", sort=False)[labels]
    ratios = [geometric_mean(means[label] / means[baseline]) for label in labels]
    print_table(
        [column.capitalize(), *labels], [*means.itertuples(), (f"Over {baseline}", *ratios)]
    )


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TEXT_TABLES, default=list(TEXT_TABLES))
    parser.add_argument("--splits", type=int, default=1)
    args = parser.parse_args()
    names = ["titanic"] if args.quick else args.tables
    splits = range(1 if args.quick else args.splits)

    ours = partial(nestnet, **QUICK_PARAMS) if args.quick else nestnet
    models: dict[str, Builder] = {
        "sknest": ours,
        "sknest without text": partial(ours, text_features=None),
        "sknest, text alone": ours,
    }
    measure(
        "sknest", partial(nestnet, max_iter=1), "titanic", 0
    )  # This loads the kernels, untimed.
    rows = [
        measure(label, build, name, split)
        for name in names
        for split in splits
        for label, build in models.items()
    ]
    results = pd.concat([pd.DataFrame(rows), peer_results(names, splits)])
    whole_tables = ["sknest", "sknest without text", "CatBoost", "skrub"]
    report(results, "error", whole_tables, baseline="CatBoost")
    report(results, "seconds", whole_tables, baseline="CatBoost")
    report(results, "error", list(TEXT_ALONE[::-1]), baseline="tf-idf")


if __name__ == "__main__":
    main()

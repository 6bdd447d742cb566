"""Other estimators at their defaults, each with the least preprocessing that it needs."""

import logging
from typing import Any

import pandas as pd
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler


def _strings(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number").columns)


def _numbers(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes("number").columns)


def _as_categories(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(**{c: X[c].fillna("(missing)").astype("category") for c in _strings(X)})


def boosting(classify: bool, X: pd.DataFrame, seed: int) -> Any:
    """By default it does not stop early on small tables, and overfits them."""
    kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
    model = kind(early_stopping=True, random_state=seed)
    return make_pipeline(FunctionTransformer(_as_categories), model)


def mlp(classify: bool, X: pd.DataFrame, seed: int) -> Any:
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), _numbers(X)),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), _strings(X)),
    )
    if classify:
        return make_pipeline(columns, MLPClassifier(random_state=seed))
    model = MLPRegressor(random_state=seed)
    return make_pipeline(columns, TransformedTargetRegressor(model, transformer=StandardScaler()))


def catboost_estimator(classify: bool, X: pd.DataFrame, seed: int, **params: Any) -> Any:
    """It runs quietly on one thread, and takes X's strings as categories."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if classify else CatBoostRegressor
    return kind(
        cat_features=_strings(X),
        random_seed=seed,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
        **params,
    )


def catboost(classify: bool, X: pd.DataFrame, seed: int) -> Any:
    model = catboost_estimator(classify, X, seed)
    return make_pipeline(FunctionTransformer(_as_categories), model)


def realmlp(classify: bool, X: pd.DataFrame, seed: int) -> Any:
    import pytorch_lightning  # Loaded here, so that the import is not timed with the fit.
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    logging.getLogger(pytorch_lightning.__name__).setLevel(logging.ERROR)
    impute = make_column_transformer(
        (SimpleImputer(strategy="median"), _numbers(X)), remainder="passthrough"
    ).set_output(transform="pandas")
    kind = RealMLP_TD_Classifier if classify else RealMLP_TD_Regressor
    model = kind(device="cpu", n_threads=1, random_state=seed)
    return make_pipeline(FunctionTransformer(_as_categories), impute, model)


PEERS = {"HistGradientBoosting": boosting, "MLP": mlp, "CatBoost": catboost, "RealMLP": realmlp}

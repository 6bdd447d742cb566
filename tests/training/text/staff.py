"""A small table of job titles, and what the tests of text share."""

from itertools import product

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import sknest

QUICK = {"n_estimators": 3, "max_iter": 15, "device": "cpu", "random_state": 0}
RANKS = {"junior": -1.0, "": 0.0, "senior": 1.0, "chief": 2.0}
FIELDS = {"tax": 1.0, "retail": -1.0, "patent": 1.5, "school": -0.5, "harbour": 0.0, "night": 0.0}
ROLES = {"attorney": 2.0, "cashier": -2.0, "clerk": -1.0, "engineer": 1.0, "driver": 0.0}
PAY = {
    " ".join(words).strip(): RANKS[words[0]] + FIELDS[words[1]] + ROLES[words[2]]
    for words in product(RANKS, FIELDS, ROLES)
}
UNSEEN = ["senior tax attorney", "senior tax cashier", "junior retail clerk", "chief night driver"]


def staff(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    titles = rng.choice(sorted(PAY.keys() - set(UNSEEN)), n_rows)
    X = pd.DataFrame({"years": rng.uniform(0, 10, n_rows), "title": titles})
    return X, X["title"].map(PAY).to_numpy() + X["years"].to_numpy() / 5 + rng.normal(
        0, 0.2, n_rows
    )


def with_titles(titles):
    return pd.DataFrame({"years": 5.0, "title": pd.Series(titles, dtype=object)})


def random_words(rng, n_rows, n_words=3):
    letters = rng.choice(list("abcdefghijklmnop"), (n_rows, n_words, 5))
    return [" ".join(map("".join, words)) for words in letters]


def fit(X, y, **params):
    return sknest.NestNetRegressor(**QUICK | params).fit(X, y)


def kinds(model):
    return [column["kind"] for column in model.columns_]


def assert_places_unseen_titles(model, tolerance=0.7):
    assert_allclose(
        model.predict(with_titles(UNSEEN)), [PAY[t] + 1 for t in UNSEEN], atol=tolerance
    )

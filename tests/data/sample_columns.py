"""Fit a model on one column, and see what it reads."""

import numpy as np
import pandas as pd

from sknest._data.table import Table
from tests.small import regressor


def fit(cells, make=pd.DataFrame, y=None, **params):
    y = np.random.default_rng(0).normal(size=len(cells)) if y is None else y
    return regressor(max_iter=1, **params).fit(make({"c": list(cells)}), y)


def read(model, cells):
    """Return the numbers, or the seconds, that the model takes these cells for."""
    encoder = model._store.ensemble.encoder
    table = Table(pd.DataFrame({"c": list(cells)}))
    encoder.parse(table)
    (group,) = encoder.in_use
    return group.read(table, slice(None))[:, 0]


def kind(model):
    return model.columns_[0]["kind"]

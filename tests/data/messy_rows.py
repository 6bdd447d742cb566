"""A model with every kind of column, and rows for it with cells as messy as they come."""

import datetime
import functools
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd

from tests.small import regressor

N_ROWS = 120
MOMENT = datetime.datetime(2024, 3, 31, 1, 30)
MESSY_CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, "", " ", "nan", "n/a"),
    *(0, 1, 3, -0.0, 2.5, True, False, np.True_, np.int8(2), np.float32(0.1), Decimal("1.5")),
    *(40.0, -1e6, 1e200, np.inf, -np.inf),
    *("2", " 1.5 ", "1e1", "true", "inf", "3 kg", "1,200 kg", "3 lb", "12:30", b"2"),
    *("red", " RED", "pink", "red\0", np.str_("blue")),
    *("2024-03-05", "2024-03-05T10:00:00.25", "2024-03-05T10:00Z", "2024-03-05 10:00+01:00"),
    *("5 March 2024", "1802-01-01", "2024-13-45"),
    *(MOMENT, MOMENT.date(), MOMENT.time(), MOMENT.replace(tzinfo=datetime.UTC)),
    *(pd.Timestamp(MOMENT), pd.Timestamp(MOMENT, tz="Europe/Paris"), datetime.timedelta(hours=2)),
    *([1, 2], {"a": 1}, 1j),
]


@functools.cache
def training_table():
    rng = np.random.default_rng(0)
    hours = pd.to_timedelta(rng.integers(24 * 500, size=N_ROWS), unit="h")
    times = pd.Timestamp("2023-06-01") + hours
    return pd.DataFrame(
        {
            "colour": rng.choice(np.array(["red", "blue", None]), N_ROWS),
            "size": rng.lognormal(sigma=1.5, size=N_ROWS),
            "day": times.strftime("%Y-%m-%d"),
            "gaps": np.where(rng.random(N_ROWS) < 0.2, np.nan, rng.normal(size=N_ROWS)),
            "count": rng.integers(5, size=N_ROWS),
            "flag": rng.random(N_ROWS) < 0.5,
            "code": pd.Categorical(rng.integers(4, size=N_ROWS)),
            "weight": [f"{n:,} kg" for n in rng.integers(1, 3000, N_ROWS)],
            "clock": times.strftime("%H:%M"),
            "moment": times.where(rng.random(N_ROWS) < 0.9),
            "utc": times.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "paris": times.tz_localize("UTC").tz_convert("Europe/Paris"),
            "constant": 2.0,
            "empty": np.nan,
        }
    )


@functools.cache
def messy_model():
    X = training_table()
    model = regressor(max_iter=2, early_stopping=True, value_embeddings=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*no cell tells a decimal mark")
        return model.fit(X, np.log(X["size"]) + X["count"])


def rows_with_a_messy_cell(name):
    """Yield lists of one or two dicts, of which the first has a messy cell in that column."""
    rows = training_table().to_dict("records")
    for index, cell in enumerate(MESSY_CELLS):
        messy = rows[index] | {name: cell}
        yield [messy]
        yield [messy, rows[-index]]


def outcome(function, X):
    """Return what a call gives or raises, and its warnings, in a form that ``==`` compares."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(X).tolist()
        except (ValueError, TypeError) as error:
            result = repr(error)
    return result, [str(warning.message) for warning in caught]

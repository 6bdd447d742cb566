"""Columns of dates. pandas' calendar is the oracle."""

import datetime
import io
import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._data.table import Table
from tests.small import regressor

rng = np.random.default_rng(0)
TIMES = pd.Series(
    pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(10**6, size=200), "min")
)
TIMES = TIMES.where(np.arange(200) % 9 > 0)
DAYS = TIMES.dt.normalize()
y = rng.normal(size=200)
PARIS = TIMES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")


def fitted(column, make=pd.DataFrame, **params):
    return regressor(max_iter=1, **params).fit(make({"t": column}), y)


def as_seconds(column):
    return (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds().to_numpy()[:, None]


FORMS = {
    "nanoseconds": DAYS.astype("datetime64[ns]"),
    "seconds": DAYS.astype("datetime64[s]"),
    "arrow": DAYS.astype("timestamp[ms][pyarrow]"),
    "periods": DAYS.dt.to_period("D"),
    "objects": DAYS.astype(object),
    "dates": DAYS.dt.date,
    "text": DAYS.dt.strftime("%Y-%m-%d"),
    "padded text": DAYS.dt.strftime(" %Y-%m-%dT%H:%M").fillna(""),
    "polars dates": pl.from_pandas(DAYS).cast(pl.Date),
}


@pytest.fixture(scope="module")
def model_of_days():
    return fitted(DAYS)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_date_gives_the_same_model(name, model_of_days):
    make = pl.DataFrame if "polars" in name else pd.DataFrame
    parsed = pd.DataFrame({"t": DAYS})
    expected = model_of_days.predict(parsed)
    assert_array_equal(model_of_days.predict(make({"t": FORMS[name]})), expected)
    assert_array_equal(fitted(FORMS[name], make).predict(parsed), expected)


@pytest.mark.parametrize("zone", [None, "UTC", datetime.timezone(datetime.timedelta(hours=5.5))])
def test_a_csv_of_iso_times_gives_the_model_of_parsed_ones(zone, frame):
    parsed = pd.DataFrame({"t": TIMES.dt.tz_localize(zone), "x": y})
    text = pd.read_csv(io.StringIO(parsed.to_csv(index=False))).assign(x=y)
    first, second = (regressor(max_iter=1).fit(t, y).predict(t) for t in (parsed, frame(text)))
    assert_array_equal(first, second)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/St_Johns", "Australia/Lord_Howe"])
def test_the_cycles_follow_the_clock_of_the_zone_in_training(zone, frame):
    model = pickle.loads(pickle.dumps(fitted(PARIS.dt.tz_convert(zone), frame)))
    assert model.columns_[0]["detail"].startswith(
        f"time of day, day of the week, time of year, in {zone}"
    )
    hours = [
        pd.date_range(f"{year}-01-01", periods=17_520, freq="30min", tz="UTC")
        for year in (1965, 2035)
    ]
    later = pd.Series(hours[0].append(hours[1]))
    encoded = model._store.ensemble.encoder.dense(Table(frame({"t": later})), slice(None))
    local = later.dt.tz_convert(zone).dt
    angle = 2 * np.pi * (local.hour * 3600 + local.minute * 60 + local.second) / 86_400
    assert_allclose(encoded[:, :2], np.c_[np.sin(angle), np.cos(angle)], atol=1e-9)
    assert_array_equal(encoded[:, -1], local.day_of_week + 1)


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("min", 200, ""),
        ("20min", 200, "time of day"),
        ("h", 200, "time of day, day of the week"),
        ("D", 200, "day of the week"),
        ("D", 365, "day of the week, time of year"),
        ("W", 200, "time of year"),
        ("MS", 30, "time of year"),
        ("YS", 30, ""),
    ],
)
def test_a_column_has_the_cycles_that_it_spans(step, count, cycles):
    table = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=count, freq=step)})
    (column,) = regressor(max_iter=1).fit(table, np.arange(count) % 2).columns_
    assert (column["kind"], column["detail"]) == ("date", cycles)


def test_cycles_are_learned_and_carried_beyond_the_data(engine):
    times = pd.date_range("2024-01-01", periods=1500, freq="97min", tz="Europe/Paris")
    target = np.sin(times.hour / 24 * 2 * np.pi) + (times.day_of_week > 4)
    table = pd.DataFrame({"t": times})
    model = regressor(engine=engine, batch_size=128).fit(table[:1200], target[:1200])
    assert model.score(table[1200:], target[1200:]) > 0.9


def test_torch_and_onnx_compute_the_cycles_too(tmp_path):
    table = pd.DataFrame({"a": PARIS, "x": y, "b": TIMES - pd.Timedelta(days=30_000)})
    model = regressor(max_iter=2).fit(table, y)
    raw = np.c_[as_seconds(PARIS.dt.tz_convert("UTC")), y, as_seconds(table["b"])]
    sknest.to_onnx(model, tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": raw})
    assert_allclose(found, model.predict(table), atol=1e-9)
    assert_allclose(model.module_(torch.tensor(raw)).detach(), model.predict(table), atol=1e-4)


def test_times_that_have_lost_their_zone_draw_a_warning_and_keep_their_clock(frame):
    model = fitted(PARIS, frame)
    with pytest.warns(UserWarning, match="Column 't' had times in the zone Europe/Paris") as caught:
        found = model.predict(frame({"t": PARIS.dt.tz_localize(None)}))
    assert len(caught) == 1
    assert_array_equal(found, model.predict(frame({"t": PARIS.dt.tz_convert("Asia/Tokyo")})))
    with pytest.warns(UserWarning, match="Column 't' had times without a zone"):
        fitted(TIMES, frame).predict(frame({"t": PARIS[1:2]}))


@pytest.mark.parametrize("cell", [20240101, 1.7e9, "45292", "03/01/2024", pd.Timedelta(days=1)])
def test_anything_but_a_date_is_refused_in_a_column_of_dates(cell, frame, model_of_days):
    model = model_of_days
    with pytest.raises(ValueError, match="Column 't' held dates in training, but row 1 "):
        model.predict(frame({"t": [None, cell]}))
    assert_array_equal(model.predict(frame({"t": [np.nan]})), model.predict(frame({"t": DAYS[:1]})))


def test_a_matrix_of_numbers_is_refused_too():
    model = regressor(max_iter=1).fit(DAYS.to_numpy()[:, None], y)
    with pytest.raises(ValueError, match="Column 0 held dates in training"):
        model.predict(np.ones((2, 1)))


def test_a_model_of_format_1_still_takes_times_as_bare_seconds():
    path = Path(__file__).parents[2] / "fixtures/format_1/regressor.safetensors"
    model = sknest.load(path)
    rows = pd.DataFrame(json.loads(path.with_suffix(".json").read_text())["X"])
    as_times = rows.assign(code=pd.to_datetime(rows["code"], unit="s"))
    assert_array_equal(model.predict(as_times), model.predict(rows))


@pytest.mark.parametrize("dtype", [None, object])
def test_a_zone_of_dateutil_is_the_same_zone(dtype):
    table = pd.DataFrame({"t": PARIS.dt.tz_convert("dateutil/Europe/Paris")}, dtype=dtype)
    assert_array_equal(fitted(table["t"]).predict(table), fitted(PARIS).predict(table))


def test_dates_in_a_column_of_numbers_draw_a_warning(frame):
    with (
        pytest.warns(UserWarning, match="Column 't' is far outside"),
        pytest.warns(UserWarning, match="Column 't' had no dates in training"),
    ):
        fitted(y, frame).predict(frame({"t": DAYS[1:3]}))


def test_a_stream_gets_the_cycles_that_later_rows_may_span():
    first = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=5, freq="D")})
    detail = regressor().partial_fit(first, y[:5]).columns_[0]["detail"]
    assert detail == "day of the week, time of year"

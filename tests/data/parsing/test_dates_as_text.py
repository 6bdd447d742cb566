"""Dates and times that a CSV reader left as text. The oracle is the time that pandas wrote out."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._data.columns.base import ColumnContext
from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._registry import COLUMNS
from tests.data.sample_columns import fit, kind, read
from tests.small import regressor

rng = np.random.default_rng(0)
TIMES = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(10**6, size=200), "min")
DAYS = TIMES.normalize()
OFFSETS = rng.choice(["+09:00", "-05:00", "+01:00", "+00:00"], 200)
WITH_OFFSETS = TIMES.strftime("%Y-%m-%dT%H:%M") + OFFSETS


def seconds(times):
    return (times - pd.Timestamp(0, tz=times.tz)).total_seconds().to_numpy()


def predict(model, cells):
    return model.predict(pd.DataFrame({"c": cells}))


@pytest.fixture(scope="module")
def expected_by_unit():
    """The predictions of the models that were given parsed days, and parsed minutes."""
    return {"days": predict(fit(DAYS), DAYS), "minutes": predict(fit(TIMES), TIMES)}


@pytest.mark.parametrize(
    "form",
    [
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%A, %d %B %Y", "%d%b%Y", "%Y/%m/%d", "%Y.%m.%d"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%d-%m-%y"),
        *("%m/%d/%y %I:%M %p", "%d.%m.%Y, %H:%M:%S", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d %I:%M %p"),
        *("%d %b %Y %H:%M EST", "%a, %d %b %Y %H:%M:%S GMT"),
        *("%d/%b/%Y:%H:%M:%S +0000", "[%d/%b/%Y:%H:%M:%S +0000]", "%d%b%y:%H:%M:%S", "%d %B %y"),
    ],
)
def test_every_way_to_write_a_date_gives_the_model_of_the_dates(form, expected_by_unit):
    unit = "minutes" if "%M" in form else "days"
    times = TIMES if unit == "minutes" else DAYS
    cells = times.strftime(form)
    model = fit(cells)
    assert_array_equal(read(model, cells), seconds(times))
    assert_array_equal(predict(model, cells), expected_by_unit[unit])


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%m/%Y"])
def test_a_month_is_its_first_day(form):
    months = pd.date_range("2009-01-01", periods=60, freq="MS")
    assert_array_equal(read(fit(months.strftime(form)), months.strftime(form)), seconds(months))


def test_years_of_two_digits_stay_in_order():
    births = pd.date_range("1931-01-01", "2004-01-01", freq="97D")
    for cells in births.strftime("%d/%m/%y"), births.strftime("%d-%b-%y"):
        assert_array_equal(read(fit(cells), cells), seconds(births))


@pytest.mark.parametrize(("form", "day"), [("%d/%m/%Y", "2023-04-03"), ("%m/%d/%Y", "2023-03-04")])
def test_one_row_is_read_in_the_order_of_training(form, day, tmp_path):
    sknest.save(fit(DAYS.strftime(form)), tmp_path / "model.safetensors")
    model = sknest.load(tmp_path / "model.safetensors")
    assert_array_equal(predict(model, ["03/04/2023"]), predict(model, pd.to_datetime([day])))


def test_a_later_cell_in_the_other_order_is_a_stray():
    model = fit(DAYS.strftime("%d/%m/%Y"))
    with pytest.warns(UserWarning, match=r"day first.* '01/13/2023'"):
        assert np.isnan(read(model, ["01/13/2023"])).all()


@pytest.mark.parametrize("stray", ["TBD", "0000-00-00", "2023-02-30", "soon", "3 Jan", "12"])
def test_stray_cells_are_missing_with_one_warning(stray):
    cells = [*DAYS.strftime("%d %b %Y"), stray]
    with pytest.warns(UserWarning, match=f"Column 'c' is read as dates.*{stray}") as caught:
        model = fit(cells)
    assert len(caught) == 1
    clean = [*DAYS, pd.NaT]
    assert_array_equal(predict(model, clean), predict(fit(clean), clean))


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (pd.date_range("2020", periods=40, freq="MS").strftime("%d/%m/%Y"), "day or the month"),
        (DAYS.strftime("%y-%m-%d"), "day or the year"),
        (DAYS.strftime("%b-%y"), "lack a year"),
        ([*DAYS[:100].strftime("%d/%m/%Y"), *DAYS[100:].strftime("%m/%d/%Y")], "another order"),
    ],
    ids=["months", "year first", "no day", "both orders"],
)
def test_dates_with_two_readings_draw_one_warning(cells, cause):
    with pytest.warns(UserWarning, match=f"Column 'c' .*{cause}.*parse_dates") as caught:
        assert kind(fit(cells)) in ("category", "ignored")
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("days", "form", "order"),
    [
        (DAYS, "%y-%b-%d", "year first"),
        (DAYS, "%y%b%d", "year first"),
        (pd.date_range("2009", periods=60, freq="MS"), "%d-%b-%y", "day first"),
    ],
)
def test_two_digits_on_each_side_of_a_month_get_the_likelier_reading(days, form, order):
    with pytest.warns(UserWarning, match=f"day or the year comes first. They are read {order}"):
        model = fit(days.strftime(form))
    assert_array_equal(read(model, days.strftime(form)), seconds(days))


def test_a_year_that_can_be_no_day_settles_the_order_around_a_month():
    days = pd.date_range("1995", "2005", freq="17D")
    assert_array_equal(
        read(fit(days.strftime("%y-%b-%d")), days.strftime("%y-%b-%d")), seconds(days)
    )


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_a_time_of_day_is_its_seconds(form):
    cells = TIMES.strftime(form)
    assert_array_equal(read(fit(cells), cells), seconds(TIMES) % 86_400)


def test_a_duration_is_its_seconds():
    durations = TIMES - pd.Timestamp("2022-06-01")
    for cells in durations.astype(str), [*map(str, durations.to_pytimedelta())]:
        assert_array_equal(read(fit(cells), cells), durations.total_seconds())
    cells = [f"{hours}:30:00" for hours in range(100)]
    assert_array_equal(read(fit(cells), cells), 3600 * np.arange(100) + 1800)


def test_with_several_offsets_each_cell_keeps_its_written_clock(frame):
    model = pickle.loads(pickle.dumps(fit(WITH_OFFSETS, frame)))
    expected = predict(fit(TIMES), TIMES)
    assert "on each cell's own clock" in model.columns_[0]["detail"]
    assert_array_equal(predict(model, WITH_OFFSETS), expected)
    assert_array_equal(predict(model, [*map(pd.Timestamp, WITH_OFFSETS)]), expected)
    assert_array_equal(model.predict(frame({"c": TIMES.tz_localize("Asia/Kolkata")})), expected)
    for row in range(8):
        assert_allclose(predict(model, WITH_OFFSETS[[row]]), expected[[row]], atol=1e-12)


def test_the_graph_of_several_offsets_takes_the_seconds_of_the_written_clock(tmp_path):
    model = fit(WITH_OFFSETS)
    sknest.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {"X": seconds(TIMES)[:, None]})
    assert_allclose(found, predict(model, WITH_OFFSETS), atol=1e-9)


def test_times_that_were_converted_to_utc_have_lost_their_clock_and_draw_a_warning():
    with pytest.warns(UserWarning, match="Column 'c' had local times .* now has times in UTC"):
        predict(fit(WITH_OFFSETS), pd.to_datetime(WITH_OFFSETS, utc=True))


def test_text_in_summer_time_and_then_in_winter_time_keeps_its_clock():
    summer = pd.date_range("2023-06-01", periods=200, freq="h", tz="Europe/Paris")
    winter = summer + pd.Timedelta(days=180)
    model = fit(summer.astype(str))
    assert_array_equal(read(model, summer.astype(str)), seconds(summer.tz_convert("UTC")))
    assert_array_equal(read(model, summer.tz_convert("UTC")), seconds(summer.tz_convert("UTC")))
    assert_array_equal(read(model, winter.astype(str)) + 7200, seconds(winter.tz_localize(None)))


def test_an_offset_after_gmt_lies_east_of_greenwich():
    cells = TIMES.strftime("%a %b %d %Y %H:%M:%S GMT+0200")
    assert_array_equal(read(fit(cells), cells), seconds(TIMES) - 7200)


def test_learning_twice_from_one_table_gives_the_same_encoder():
    columns = {"a": WITH_OFFSETS, "b": DAYS, "c": [f"${number}" for number in range(200)]}
    table = Table(pd.DataFrame(columns))
    context = ColumnContext(
        table=table,
        rows=slice(None),
        weight=None,
        y=np.zeros(200),
        classifies=False,
        params=regressor(scaling="robust").get_params(),
        more_to_come=False,
    )
    kinds = [record.kind for record in COLUMNS.values()]
    first = Encoder.learn(context, kinds)
    second = Encoder.learn(context, kinds)
    assert len(first.notations) == 3
    assert first.notations == second.notations == first.relearned(context).notations
    fresh = Table(pd.DataFrame(columns))
    assert_array_equal(first.dense(table, slice(None)), second.dense(fresh, slice(None)))


def test_summer_time_after_a_winter_at_the_offset_of_utc_draws_a_warning():
    hours = pd.date_range("2024-03-01", periods=24 * 32, freq="h", tz="Europe/London")
    cells = [hour.isoformat() for hour in hours]
    with pytest.warns(UserWarning, match="summer time in London"):
        fit(cells[:600]).predict(pd.DataFrame({"c": cells[-1:]}))

"""Numbers that a CSV reader left as text. The oracle is the number that was written out."""

import io
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sknest
from sknest._data.parsing.numbers import NumberNotation
from tests.data.sample_columns import fit, kind, read
from tests.small import regressor

rng = np.random.default_rng(0)
AMOUNTS = (rng.lognormal(8, 2, 120) * rng.choice([1, 1, -1], 120)).round(2)
AREAS = rng.integers(40, 400, 1000)
y = rng.normal(size=120)


def written(form, swap=("", ""), negative="-{}"):
    texts = [form.format(abs(amount)).translate(str.maketrans(*swap)) for amount in AMOUNTS]
    return [negative.format(t) if a < 0 else t for t, a in zip(texts, AMOUNTS, strict=True)]


GERMAN = written("{:,.2f} €", (",.", ".,"))
FORMS = [
    *map(written, ("{}", "{:.2f}", " {:.2f} ", "{:.12E}", "{:,.2f}", "${:,.2f}", "{:.2f}%")),
    *map(written, ("{:.2f} kg", "{:.2f}m²", "{:.2f} °C", "USD {:,.2f}", "R$ {:.2f}", "Rs.{:.2f}")),
    *map(written, ("{:,.2f}+", "~{:.2f}", "{:.2f} MW")),
    written("{:.2f} kg")[:60] + written("{:.2f} KGs")[60:],
    written("${:.2f}")[:20] + written("{:.2f}")[20:],
    GERMAN,
    written("{:.2f}", ("12.", "\uff11\uff12\uff0e")),
    written("{:.2f}", (".", ",")),
    written("{:,.2f}", (",.", "\u202f,")),
    written("{:,.2f}", (",", "\u00a0")),
    written("CHF {:,.2f}", (",", "\u2019")),
    *(written("${:,.2f}", negative=form) for form in ("({})", "{}-", "\u2212{}")),
    [f"$ {amount:,.2f}" for amount in AMOUNTS],
]


@pytest.fixture(scope="module")
def expected():
    """The predictions of the model that was given the amounts as numbers."""
    return fit(AMOUNTS).predict(pd.DataFrame({"c": AMOUNTS}))


@pytest.mark.parametrize("cells", FORMS, ids=lambda cells: cells[AMOUNTS.argmin()])
def test_every_way_to_write_a_number_gives_the_model_of_the_numbers(cells, expected):
    model = fit(cells)
    assert_array_equal(read(model, cells), AMOUNTS)
    assert_array_equal(model.predict(pd.DataFrame({"c": AMOUNTS})), expected)


def test_each_library_of_frames_and_a_list_of_rows_are_read_alike(frame, expected):
    assert_array_equal(fit(GERMAN, frame).predict(frame({"c": GERMAN})), expected)
    rows = [[cell] for cell in GERMAN]
    assert_array_equal(fit(GERMAN, lambda _: rows).predict(rows), expected)


def test_indian_groups_of_digits_are_read():
    cells = [f"₹{lakhs},25,000" for lakhs in range(1, 60)]
    assert_array_equal(read(fit(cells), cells), np.arange(1, 60) * 100_000 + 25_000)


@pytest.mark.parametrize(
    "stray",
    [
        "95-105",
        "100+",
        "n.a.",
        "-",
        "?",
        "<5",
        "#DIV/0!",
        "lots",
        "1.2.3",
        "12 lb",
        "12.-",
        "10²",
        "1½",
    ],
)
def test_stray_cells_are_missing_with_one_warning(stray):
    is_stray = np.arange(1000) % 50 == 7
    cells = np.where(is_stray, stray, AREAS.astype(str)).tolist()
    with pytest.warns(UserWarning, match="Column 'c' .* 20 of its 1,000 .* row 7 ") as caught:
        model = fit(cells)
    (warning,) = caught
    assert warning.filename == fit.__code__.co_filename
    assert repr(stray) in str(warning.message)
    clean = pd.DataFrame({"c": np.where(is_stray, np.nan, AREAS)})
    with pytest.warns(UserWarning, match="count as missing") as caught:
        found = model.predict(pd.DataFrame({"c": cells}))
    assert len(caught) == 1
    assert_array_equal(found, fit(clean["c"]).predict(clean))


@pytest.mark.parametrize(
    "cells",
    [
        [*AMOUNTS, "?"],  # As a spreadsheet gives them.
        [*written("{:.2f}"), *["refused"] * 200],
        [*written("{:.2f}"), *["3000+"] * 200],
        [*written("{:.2f}"), *["Free", "Negotiable"] * 25],
        ["1", "2", "3", "-"] * 30,
        [*map(str, rng.integers(1950, 2020, 500)), "n.a."],
        ["4o" if row == 4001 else str(row % 70) for row in range(5000)],
        ["x" if row == 4001 else str(row % 3000) for row in range(9000)],
    ],
    ids=[
        "objects",
        "one word in most rows",
        "one bound",
        "two words",
        "few values",
        "years",
        "one typo",
        "far down",
    ],
)
def test_numbers_are_found_among_strays_as_pandas_finds_them(cells):
    with pytest.warns(UserWarning, match="count as missing"):
        found = read(fit(cells), cells)
    assert_array_equal(found, pd.to_numeric(pd.Series(cells), errors="coerce"))


def test_the_gaps_that_astype_writes_draw_no_warning():
    cells = [*written("{}"), "nan", "None", "<NA>", "", None]
    assert_array_equal(read(fit(cells), cells), [*AMOUNTS, *[np.nan] * 5])


def test_one_row_is_read_as_training_was_in_every_stored_form(tmp_path):
    model = fit(GERMAN)
    row = pd.DataFrame({"c": ["1.234"]})
    assert model.columns_[0]["detail"] == "from text, in €, with a decimal comma"
    sknest.save(model, tmp_path / "model.safetensors")
    expected = model.predict(pd.DataFrame({"c": [1234.0]}))
    for each in (
        model,
        pickle.loads(pickle.dumps(model)),
        sknest.load(tmp_path / "model.safetensors"),
    ):
        assert_array_equal(each.predict(row), expected)
    sknest.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(None, {"X": np.array([[1234.0]])})[0], expected, atol=1e-9)


def test_validation_further_training_and_intervals_read_as_training_did():
    def intervals(first, later):
        first, later = pd.DataFrame({"c": first}), pd.DataFrame({"c": later})
        model = regressor(max_iter=2, early_stopping=True)
        model.fit(first, y, X_val=later, y_val=y[:40])
        before = model.predict_interval(later)
        model.set_params(early_stopping=False, warm_start=True)
        model.partial_fit(later, y[:40]).fit(later, y[:40])
        return before, model.predict(later)

    later = AMOUNTS[:40].round()
    found = intervals(GERMAN, [f"{number:,.0f}".replace(",", ".") for number in later])
    for one, other in zip(found, intervals(AMOUNTS, later), strict=True):
        assert_array_equal(one, other)


def test_copies_of_the_rows_do_not_lose_the_notation():
    model = regressor(max_iter=1).fit(pd.DataFrame({"c": GERMAN * 3}), np.tile(y, 3))
    assert_array_equal(read(model, GERMAN), AMOUNTS)


@pytest.mark.parametrize(("form", "cell"), [("${:.2f}", "€12"), ("{:.2f}%", "0.15"), ("{}k", "80")])
def test_a_later_cell_in_another_unit_is_a_stray(form, cell):
    with pytest.warns(UserWarning, match="count as missing"):
        assert np.isnan(read(fit(written(form)), [cell])).all()


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("", " CR"),
        ("", " lakh"),
        (" GB", ""),
        (" mW", " MW"),
        (" MB", " Mb"),
        (" kg", " lb"),
        ("", "¢"),
    ],
)
def test_cells_in_a_second_unit_are_missing_and_the_others_are_kept(usual, other):
    cells = written("{:.2f}" + usual)[:80] + written("{:.2f}" + other)[80:]
    with pytest.warns(UserWarning, match="40 of its 120 cells .* in one unit"):
        found = read(fit(cells), cells)
    assert_array_equal(found, [*AMOUNTS[:80], *[np.nan] * 40])


def test_plain_numbers_beside_text_with_a_unit_draw_a_warning():
    with pytest.warns(UserWarning, match="text in 'lakh' beside plain numbers such as 856"):
        fit([*written("{:.2f} lakh"), 856])


def test_a_comma_that_may_mark_decimals_or_thousands_draws_a_warning():
    numbers = np.arange(900, 1020)
    with pytest.warns(UserWarning, match="'1,000', and no cell tells .* read as 1000"):
        model = fit([f"{number:,}" for number in numbers])
    assert_array_equal(read(model, ["1,010"]), [1010])
    assert_array_equal(read(fit([f"${number:,}" for number in numbers]), ["$1,010"]), [1010])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (written("{:.2f} kg")[:60] + written("{:.2f} lb")[60:], "several units"),
        (written("{:.2f}")[:60] + written("{:.2f}k")[60:], "several units"),
        ((written("{:.2f}")[:60] + written("{:.2f}", (".", ","))[60:]) * 2, "points and commas"),
        ((written("{:.2f}")[:80] + written("about {:.2f}")[80:]) * 2, "na_values"),
        ([*written("{:.2f}"), *["Free", "Negotiable"] * 120], "na_values"),
        ([f"{minutes}:30" for minutes in range(120)], "hours or in minutes"),
    ],
    ids=lambda each: each if isinstance(each, str) else each[-1],
)
def test_what_cannot_be_read_draws_one_warning_unless_it_is_listed(cells, cause):
    with pytest.warns(UserWarning, match=f"Column 'c' .*{cause}") as caught:
        model = fit(cells)
    (warning,) = caught
    assert any(repr(cell) in str(warning.message) for cell in cells)
    assert kind(model) in ("category", "ignored")
    assert fit(cells, categorical_features=["c"]).columns_ == model.columns_


@pytest.mark.parametrize(
    "cells",
    [
        [str(code) for code in range(60)] * 2,
        [*np.arange(60.0).astype(str).tolist(), "nan"] * 2,
        [f"{code:05}" for code in range(9980, 10_040)] * 2,
        [f"{code:05}" for code in range(9980, 10_040)] * 2 + ["n.a."] * 2,
        [f"{major}.{minor}" for major in range(4) for minor in range(13)] * 2,
        ["3.1", "3.9", "3.11"] * 40,
        [f"{code}{'A' * (code % 20 == 0)}" for code in range(60)] * 2,
        [f"{code}{suffix}" for code in range(60) for suffix in ("", "", "A")] * 2,
        [f"AB-{code}" for code in range(60)] * 2,
        [f"CUP{code:03}" for code in range(60)] * 2,
        [f"PEN-{code:03}" for code in range(60)] * 2,
        [f"192.168.101.{host}" for host in range(100, 160)] * 2,
        [f"rs{code}" for code in range(60)] * 2,
        ["red", "dark green", "-", "not so very blue"] * 30,
        ["18-24", "25-34", "35-44", "65+"] * 30,
        ["1st", "2nd", "3rd", "crew"] * 30,
        ["0", "1", "2", "3+"] * 30,
        ["1", "23", "46", "7p"] * 30,
        ["10.0.0.1", "10.0.0.2", "10.0.0.3"] * 40,
        ["Jan", "Feb", "Mar", "Apr"] * 30,
        ["2009-10", "2010-11", "2011-12", "2012-13"] * 30,
        ["4:3", "16:9", "16:10"] * 40,
    ],
    ids=lambda cells: cells[-1],
)
def test_codes_and_ordinary_categories_keep_their_levels_in_silence(cells):
    assert len(fit(cells).categories_[0]) == len(set(cells))


def test_whole_numbers_that_do_not_repeat_are_numbers_unless_a_stream_may_repeat_them():
    cells = [str(7 * number) for number in range(120)]
    assert_array_equal(read(fit(cells), cells), 7 * np.arange(120))
    with pytest.warns(UserWarning, match="may be codes"):
        assert kind(regressor().partial_fit(pd.DataFrame({"c": cells}), y)) == "category"


@pytest.mark.parametrize(
    "params", [{"categorical_features": None}, {"monotonic_cst": [1], "activation_init": "auto"}]
)
def test_a_column_that_must_be_numeric_is_never_one_of_codes(params):
    assert kind(fit(AREAS.astype(str), **params)) == "number"
    with pytest.raises(ValueError, match=r"Column 'c' must be numeric, but .* several units"):
        fit(written("{:.2f} kg")[:60] + written("{:.2f} lb")[60:], **params)


@pytest.mark.parametrize(
    ("above", "options", "remedy"),
    [
        ("", {"sep": ";"}, "sep"),
        ("", {"sep": ";", "decimal": ","}, "sep"),
        ("", {"sep": "\t"}, "sep"),
        ("Sales report,,\n", {}, "skiprows"),
        ("sep=,\n", {}, "skiprows"),
    ],
)
def test_a_file_that_was_split_wrongly_draws_a_warning_with_the_remedy(above, options, remedy):
    text = pd.DataFrame({"a": AMOUNTS, "b": "red", "c": 3}).to_csv(index=False, **options)
    table = pd.read_csv(io.StringIO(above + text))
    with pytest.warns(UserWarning, match="Column|X has") as caught:
        regressor(max_iter=1).fit(table, np.arange(len(table)))
    assert str(caught[0].message).endswith(f"as {remedy}.")


def test_the_bad_cell_of_a_numeric_column_is_the_one_that_is_named(frame):
    model = regressor(max_iter=1).fit(frame({"age": y}), y)
    with pytest.raises(ValueError, match=r"Column 'age' .* row 2 .* '1\.2\.3'"):
        model.predict(frame(pd.read_csv(io.StringIO("age\n1.5\n2\n1.2.3\n4\n"))))
    found = model.predict(frame({"age": [" 1.5", "2", ""]}))
    assert_array_equal(found, model.predict(frame({"age": [1.5, 2, np.nan]})))


def test_the_bad_cell_of_a_boolean_column_is_the_one_that_is_named():
    model = regressor(max_iter=1).fit(pd.DataFrame({"b": y > 0}), y)
    with pytest.raises(ValueError, match=r"row 2 .* 'x'"):
        model.predict(pd.read_csv(io.StringIO("b\nTrue\nFALSE\nx\n")))


@pytest.mark.parametrize(
    ("cell", "unit", "expected"),
    [
        ("12-month", "month", None),
        ("1001-US", "us", None),
        ("12.50-", "", -12.5),
        ("12- €", "€", -12),
    ],
)
def test_a_hyphen_before_a_word_is_no_minus_sign(cell, unit, expected):
    assert NumberNotation(position=0, locale="en", unit=unit).read(cell) == expected

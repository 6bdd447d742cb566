"""Text that a CSV reader left unparsed draws a warning with the column, a value and a remedy."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.small import plane, regressor

X, y = plane(120)
AMOUNTS = np.random.default_rng(0).lognormal(7, 1, 120)
DAYS = pd.date_range("2024-01-03", periods=120)
WORDS = np.random.default_rng(0).choice(["late", "box", "was", "very", "good", "the"], (120, 7))


def spelt(form, **swaps):
    table = str.maketrans({{"comma": ",", "point": "."}[k]: v for k, v in swaps.items()})
    return [form.format(amount).translate(table) for amount in AMOUNTS]


UNPARSED = [
    *(
        (DAYS.strftime(form), "parse_dates")
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d-%b-%y",
            "%B %d, %Y",
        )
    ),
    (DAYS.strftime("%Y-%m"), "parse_dates"),
    ([*DAYS.strftime("%Y-%m-%d")[1:], "n.a."], r"na_values=\['n\.a\.'\]"),
    *(([*DAYS.astype(str)[1:], mark], f"na_values=.*{mark}") for mark in ("TBD", "0000-00-00")),
    (spelt("{:,.2f}"), "thousands"),
    (spelt("{:,.0f}"), "thousands"),
    (spelt("{:,.0f}", comma="\u00a0"), "thousands"),
    (spelt("{:.1f}", point=","), "decimal"),
    (spelt("{:,.2f}", point=",", comma="."), "decimal"),
    *((spelt(form), "str.replace") for form in ("${:.0f}", "{:,.2f} €", "{:.1f}%", "{:.0f} kg")),
    *(([*spelt("{:.2f}")[1:], mark], "na_values") for mark in ("-", "n.a.", "?", "1.2.3", "lots")),
    (["1", "2", "3", "-"] * 30, r"na_values=\['-'\]"),
    (spelt("{:.2f}"), "to_numeric"),
    ([f"{hour % 24}:30" for hour in range(120)], "to_timedelta"),
    ([" ".join(words) for words in WORDS], "skrub"),
    ([f"{amount};red;3" for amount in AMOUNTS], "sep"),
]


@pytest.mark.parametrize(("cells", "remedy"), UNPARSED, ids=[cells[-1] for cells, _ in UNPARSED])
def test_unparsed_text_draws_one_warning_unless_it_is_listed(cells, remedy, frame):
    table = frame({"x": X[:, 0], "price": list(cells)})
    with pytest.warns(UserWarning, match=f"Column 'price' .*{remedy}") as caught:
        regressor(max_iter=1).fit(table, y)
    (warning,) = caught
    assert warning.filename == __file__
    assert any(repr(cell) in str(warning.message) for cell in cells)
    regressor(max_iter=1, categorical_features=["price"]).fit(table, y)


@pytest.mark.parametrize(
    "cells",
    [
        ["red", "dark green", "-", "not so very blue"] * 30,
        ["18-24", "25-34", "35-44", "65+"] * 30,
        ["36 months", "60 months", "12 months"] * 40,
        ["1st", "2nd", "3rd", "crew"] * 30,
        ["0", "1", "2", "3+"] * 30,
        ["10.0.0.1", "10.0.0.2", "10.0.0.3"] * 40,
        ["Jan", "Feb", "Mar", "Apr"] * 30,
        [f"{code:05}" for code in range(1000, 1060)] * 2,
        [f"{code}{'A' * (code % 20 == 0)}" for code in range(120)],
        [f"AB-{code}" for code in range(120)],
    ],
    ids=lambda cells: cells[1],
)
def test_ordinary_categories_and_codes_draw_none(cells):
    model = regressor(max_iter=1).fit(pd.DataFrame({"x": X[:, 0], "c": cells}), y)
    assert model.columns_[1]["kind"] in ("category", "ignored")


def test_strings_among_numbers_are_shown():
    with pytest.warns(UserWarning, match=r"Column 'price' mixes strings .* '\?'"):
        regressor(max_iter=1).fit(pd.DataFrame({"price": [*y[1:], "?"]}), y)


def test_the_bad_cell_of_a_numeric_column_is_the_one_that_is_named(frame):
    model = regressor(max_iter=1).fit(frame({"age": X[:, 0]}), y)
    with pytest.raises(ValueError, match=r"Column 'age' .* row 2 .* '1\.2\.3'"):
        model.predict(frame(pd.read_csv(io.StringIO("age\n1.5\n2\n1.2.3\n4\n"))))
    found = model.predict(frame({"age": [" 1.5", "2", ""]}))
    assert_array_equal(found, model.predict(frame({"age": [1.5, 2, np.nan]})))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["-" if i == 4001 else str(7 * i) for i in range(5000)], r"na_values=\['-'\]"),
        ([f"{i:,}" for i in range(5000)], "thousands"),
    ],
    ids=["stray", "commas"],
)
def test_the_cause_is_found_far_down_a_long_column(cells, message):
    with pytest.warns(UserWarning, match=message):
        regressor(max_iter=1).fit(pd.DataFrame({"c": cells}), np.arange(5000))


def test_the_bad_cell_of_a_boolean_column_is_the_one_that_is_named():
    model = regressor(max_iter=1).fit(pd.DataFrame({"b": y > 0}), y)
    with pytest.raises(ValueError, match=r"row 2 .* 'x'"):
        model.predict(pd.read_csv(io.StringIO("b\nTrue\nFALSE\nx\n")))

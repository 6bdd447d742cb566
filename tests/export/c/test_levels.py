"""The generated function from a level's string to its code, against the model's own matching."""

import numpy as np
import pandas as pd
import pytest

from sknest import NestNetRegressor
from sknest._data.columns.levels import Codebook
from sknest._data.columns.old_codebooks import Format1Codebook, Format2Codebook
from tests.export.networks import TINY

AWKWARD = [
    'say "hi"',
    "back\\slash\\",
    "*/ int x; /*",
    "??/",
    "what???",
    "two\nlines\r",
    "nul",
    "nul\0inside",
    "grün",
    "東京",
    "\u202eright to left",
    "\x017",
    "%s {0} NAME_ REAL",
    "é" * 3000,
    "x" * 5000,
    "x" * 5001,
]


def fit_levels(levels, name="c", **params):
    """Give each level its own target, so that spellings which look alike stay apart."""
    frame = pd.DataFrame({name: pd.Series(levels * 20, dtype=object)})
    targets = np.tile(np.arange(len(levels)), 20)
    return NestNetRegressor(**TINY | params).fit(frame, targets), frame


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_names_and_levels_stay_text(compile_c):
    levels = [*AWKWARD, "lone \udc80"]
    model, frame = fit_levels(levels, name=" ".join(AWKWARD), categorical_features=[0])
    compiled = compile_c(model)
    known = model.categories_[0]
    assert [compiled.code(0, level) for level in known] == list(range(1, len(levels) + 1))
    assert compiled.code(0, "x" * 4999) == compiled.code(0, "nul\0") == 0
    assert compiled.call(compiled.inputs(frame))[:, 0] == pytest.approx(
        model.predict(frame), abs=1e-4
    )
    assert max(len(line.encode()) for line in compiled.source.split("\n")) < 4095


def respelled(text, rng):
    """Change the case of ASCII letters, and the spaces."""
    letters = [c.swapcase() if c.isascii() and rng.random() < 0.3 else c for c in text]
    spaces = ["", "", " ", "  ", "\t", "\r\n", "\x1f"]
    inner = "".join(letters).replace(" ", " " + rng.choice(spaces))
    return rng.choice(spaces) + inner + rng.choice(spaces)


@pytest.mark.parametrize("rules", [Codebook, Format1Codebook, Format2Codebook])
def test_another_spelling_gets_the_code_that_predict_gives_it(rules, compile_c):
    levels = ["US", "us", "Us", "New York", "new york", "Oslo", " Oslo", "Grün", "GRÜN", "a", "A"]
    levels += ["007", "7", "true", "2020-01-01T10:00", "n/a", None]
    model, _ = fit_levels(levels, categorical_features=[0])
    (group,) = model._current_ensemble().encoder.in_use
    assert {"US", "us", "Grün", "GRÜN"} <= set(group.levels[0])
    codebook = group.codebooks[0] = rules(group.levels[0])
    compiled = compile_c(model)

    rng = np.random.default_rng(0)
    texts = ["", "grün", "Gru\u0308n", "Osl", "Osloo", *levels[:-1]]
    for text in texts + [respelled(text, rng) for text in texts for _ in range(20)]:
        # 0.1 matched no spelling but that of a boolean, and C may know fewer than predict does.
        allowed = {codebook[text], 0} if rules is Format1Codebook else {codebook[text]}
        assert compiled.code(0, text) in (allowed if text not in levels else {codebook[text]}), text
    assert compiled.code(0, None) == codebook[None]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_numeric_level_is_passed_as_itself_or_through_its_text(dtype, compile_c):
    model, _ = fit_levels([30, 10, 0.1, 1, None], categorical_features=[0])
    compiled = compile_c(model, dtype)
    values = np.array([[30], [10], [0.1], [np.float32(0.1)], [1], [np.nan], [2], [np.nan], [30]])
    texts = ["30", "10.0", "0.1", " 0.1", "1", None, "2", "", "30 "]
    from_texts = compiled.call([[compiled.code(0, text)] for text in texts])
    expected = model.predict(pd.DataFrame(values, columns=["c"]))
    assert compiled.call(values)[:, 0] == pytest.approx(expected, abs=1e-5)
    assert from_texts[:, 0] == pytest.approx(expected, abs=1e-5)


def test_whole_numbers_beyond_a_double_get_codes(compile_c):
    model, frame = fit_levels([2**60, 2**60 + 1, 5], categorical_features=[0])
    assert compile_c(model, "float64").error(frame) < 1e-10


def test_what_is_no_code_is_an_unknown_level_and_nan_is_a_gap(compile_c):
    model, _ = fit_levels(["a", "b", None])
    compiled = compile_c(model)
    unknown, gap = model.predict(pd.DataFrame({"c": ["other", None]}))
    no_codes = [[0], [-1], [4], [1.5], [1e30], [np.inf], [-np.inf]]
    assert compiled.call(no_codes) == pytest.approx(unknown, abs=1e-5)
    assert compiled.call([[np.nan]]) == pytest.approx(gap, abs=1e-5)
    assert np.isnan([compiled.code(column, "a") for column in (-1, 1)]).all()

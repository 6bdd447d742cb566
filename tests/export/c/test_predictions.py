"""Compiled C against the estimator's own predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse

from sknest import NestNetClassifier, NestNetRegressor, presets
from sknest._export.c.steps import _knots
from sknest._model.parts.statistics import LevelStatistics
from tests.export.networks import SHAPES, TINY, X, shaken, y
from tests.migrations.stored_models import (
    FIXTURES,
    MODEL_FILES,
    open_model,
    read_record,
    short_name,
)
from tests.small import goes_far
from tests.test_registry import ENTRIES

TOLERANCES = {"float32": 1e-4, "float64": 1e-10}
OLD_DATES = FIXTURES / "format_2" / "regressor_dates.safetensors"
both_dtypes = pytest.mark.parametrize("dtype", TOLERANCES)


@pytest.mark.parametrize("params", SHAPES, ids=lambda params: "-".join(map(str, params.values())))
@goes_far
def test_every_shape_of_network(params, compile_c):
    model = shaken(NestNetRegressor(**TINY | params).fit(X, y))
    dtype = "float32" if SHAPES.index(params) % 2 else "float64"
    assert compile_c(model, dtype, "-O0").error(3 * X) < TOLERANCES[dtype]


@both_dtypes
def test_layers_that_need_every_size_of_block(dtype, compile_c):
    model = NestNetRegressor(**TINY | {"hidden_layer_sizes": (95, 31)}).fit(X, y)
    assert compile_c(shaken(model), dtype, "-O3").error(X) < TOLERANCES[dtype]


@pytest.mark.parametrize(
    "params",
    [
        presets.function_fitting(**TINY, activation_layer_sizes=4096, activation_sharing="neuron"),
        presets.surrogate(n_estimators=2, max_iter=3),
        TINY | {"monotonic_cst": [1, -1, 0]},
    ],
    ids=["grid", "surrogate", "constraints"],
)
@goes_far
def test_other_kinds_of_regressor_within_and_beyond_their_data(params, compile_c):
    compiled = compile_c(NestNetRegressor(**params).fit(X, y))
    assert max(compiled.error(X), compiled.error(30 * X)) < TOLERANCES["float32"]


@pytest.mark.parametrize(
    ("params", "n_targets"),
    [
        ({"loss": "poisson"}, 2),
        ({"loss": "huber"}, 1),
        ({"loss": "quantile", "quantile": (0.55, 0.45, 0.5)}, 2),
    ],
    ids=str,
)
def test_links_and_the_order_of_outputs(params, n_targets, compile_c):
    targets = (X[:, :2] ** 2 * [1, 1e4])[:, :n_targets]
    model = shaken(NestNetRegressor(**TINY | params).fit(X, targets))
    assert compile_c(model).error(X) < TOLERANCES["float32"]


@pytest.mark.parametrize(
    "labels",
    [y > 0, np.digitize(y, [-0.5, 0, 0.1, 0.5]), (X > 0).astype(int), y * 0],
    ids=["two classes", "five classes", "multilabel", "one class"],
)
def test_a_classifier_gives_probabilities(labels, compile_c):
    model = shaken(NestNetClassifier(**TINY).fit(X, labels))
    assert compile_c(model).error(X) < 1e-6


@goes_far
def test_a_messy_table_with_values_never_seen(regressor, compile_c):
    model, frame = regressor
    frame = frame.astype({"code": float})
    frame.loc[:9, ["colour", "code", "size", "constant"]] = "mauve", 99, 1e308, 100
    frame.loc[10:19, ["colour", "code", "size", "gaps"]] = None, np.nan, np.nan, -1e12
    assert compile_c(model, "float64").error(frame) < TOLERANCES["float64"]


@both_dtypes
def test_a_mixture_with_value_codes_pairs_and_statistics(dtype, mixture, compile_c):
    model, frame = mixture
    ensemble = model._current_ensemble()
    assert ensemble.encoder.derived.pairs
    assert ensemble.encoder.derived.value_columns
    assert any(member.architecture.find(LevelStatistics) for member in ensemble.members)
    shuffled = frame.assign(shop=frame["shop"].to_numpy()[::-1], rooms=frame["rooms"] + 0.25)
    assert compile_c(model, dtype).error(pd.concat([frame, shuffled])) < TOLERANCES[dtype]


@goes_far
def test_times_with_and_without_a_zone_and_durations(compile_c):
    hours = pd.to_timedelta(np.random.default_rng(0).integers(0, 20_000, 300), "h")
    frame = pd.DataFrame(
        {
            "zoned": (pd.Timestamp("2021-01-01", tz="UTC") + hours).tz_convert("Europe/Berlin"),
            "before 1970": pd.Timestamp("1968-06-01") + hours,
            "duration": hours / 7,
        }
    )
    frame.iloc[:5] = pd.NaT
    model = shaken(NestNetRegressor(**TINY, value_embeddings=True).fit(frame, np.arange(300) % 7))
    assert compile_c(model, "float64").error(frame) < 1e-9


def test_a_model_fitted_on_sparse_rows_takes_dense_ones(compile_c):
    rows = sparse.random_array((60, 200), density=0.05, random_state=0).tocsr()
    model = NestNetClassifier(**TINY).fit(rows, y > 0)
    assert compile_c(model).error(rows.toarray()) < 1e-6


@pytest.mark.parametrize("columns", [["id"], ["id", "colour"], ["id", "size"]], ids=str)
def test_ignored_columns_keep_their_places_and_are_not_read(columns, compile_c):
    frame = pd.DataFrame(
        {"id": [f"row {i}" for i in range(60)], "colour": ["a", "b"] * 30, "size": X[:, 0]}
    )[columns]
    model = NestNetClassifier(**TINY).fit(frame, y > 0)
    compiled = compile_c(model)
    rows = compiled.inputs(frame)
    rows[:, 0] = np.inf
    assert np.abs(compiled.call(rows) - model.predict_proba(frame)).max() < 1e-6


@both_dtypes
def test_weights_of_zero_are_left_out(dtype, compile_c):
    model = shaken(NestNetRegressor(**TINY).fit(X, y))
    full_size = len(compile_c(model, dtype).source)
    member = model.nets_[0].module_
    with torch.no_grad():
        member.features.weight[0] = 0
        member.features.weight[1, :, ::2] = 0
        member.gain[-2:] = 0
        member.shortcut.zero_()
    compiled = compile_c(model, dtype)
    assert_allclose(compiled.call(X)[:, 0], model.predict(X), atol=TOLERANCES[dtype] / 100)
    assert len(compiled.source) < full_size


@pytest.mark.parametrize("float_type", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(5))
def test_a_sum_of_ramps_is_linear_between_its_knots(float_type, seed):
    rng = np.random.default_rng(seed)
    ends = np.unique(rng.normal(size=20) * 10.0 ** rng.integers(-9, 2, 20))
    slopes = (1 / np.diff(ends)).astype(np.float32).astype(float)
    intercepts = (-slopes * (ends[1:] + ends[:-1]) / 2).astype(np.float32).astype(float)
    weights = rng.normal(size=len(slopes))

    def ramps(z):
        return (np.outer(z, slopes) + intercepts).clip(-0.5, 0.5) @ weights

    knots = _knots(slopes, intercepts, float_type)
    points = np.concatenate([ends, (ends[1:] + ends[:-1]) / 2, [-1e3, 1e3]])
    errors = np.interp(points, knots, ramps(knots)) - ramps(points)
    assert np.abs(errors).max() < 1e4 * np.finfo(float_type).eps
    assert len(knots) < (1.5 if float_type is np.float32 else 2) * len(ends)


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in MODEL_FILES
        if path.stem.startswith(("classifier", "regressor"))
        and path != OLD_DATES
        and path.stem != "regressor_text"
    ],
    ids=short_name,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_models_of_earlier_releases(path, compile_c):
    model = open_model(path)
    rows, _ = read_record(path)
    if path.stem == "regressor_dates":
        rows = rows.assign(time=pd.to_datetime(rows["time"], utc=True))
    assert compile_c(model, "float64", "-O0").error(rows) < 1e-9


def test_an_old_model_that_turns_on_the_last_digit_of_a_sine_is_refused(compile_c):
    with pytest.raises(ValueError, match=r"column 'time'.* Refit it"):
        compile_c(open_model(OLD_DATES), "float64")


@pytest.mark.parametrize("toy", ["loss", "column"])
def test_a_new_loss_or_kind_of_column_needs_no_c(toy, compile_c, monkeypatch):
    monkeypatch.setitem(*ENTRIES[toy])
    frame = pd.DataFrame({"fee ($)": X[:, 0].clip(min=0), "size": X[:, 1]})
    model = NestNetRegressor(**TINY, loss="gaussian" if toy == "loss" else "huber").fit(frame, y)
    assert compile_c(model, "float64").error(frame) < TOLERANCES["float64"]


def test_a_new_part_is_traced_or_refused_by_name(compile_c, monkeypatch):
    monkeypatch.setitem(*ENTRIES["part"])
    with pytest.raises(ValueError, match=r"to_c has no rule for .*Ceiling.*tanh"):
        compile_c(NestNetRegressor(**TINY).fit(X, y))
    steps = [lambda h, x: h * x.columns[[1]] / (abs(x.columns[[2]]) + 1)]
    monkeypatch.setattr("tests.toys.part.Ceiling.fold", lambda self, weights: steps)
    assert compile_c(NestNetRegressor(**TINY).fit(X, y)).error(X) < TOLERANCES["float32"]

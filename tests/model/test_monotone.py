"""Constraints must hold for every input, so the data here pulls the other way."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.feature_selection import RFE
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sknest
from tests import small
from tests.small import goes_far

pytestmark = goes_far

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 4)).round(1) * [1, 1, 1, 100]
X[:, 1] = X[:, 1].round()  # Few values, which would get an embedding.
y = X[:, 0] + 2 * np.sin(3 * X[:, 0]) - np.cos(2 * X[:, 1]) + X[:, 0] * X[:, 2]
DIRECTIONS = [1, -1, 0, 0]
FAR = np.geomspace(4, 1e6, 12)
GRID = np.concatenate([-FAR[::-1], np.linspace(-3.9, 3.9, 60), FAR])


def regressor(monotonic_cst=DIRECTIONS, **params):
    return small.regressor(monotonic_cst=monotonic_cst, **{"activation_init": "auto"} | params)


def worst_step(predict, directions=DIRECTIONS):
    """Return the largest move against a direction, relative to the size of the predictions."""
    starts = np.random.default_rng(1).standard_cauchy((20, 4))
    worst = 0
    for j in np.flatnonzero(directions):
        rows = starts.repeat(len(GRID), axis=0)
        rows[:, j] = np.tile(GRID, len(starts))
        curves = predict(rows).reshape(len(starts), len(GRID), -1)
        steps = directions[j] * np.diff(curves, axis=1) / (1 + np.abs(curves[:, 1:]))
        worst = max(worst, -steps.min())
    return worst


def test_the_check_finds_a_free_model_at_fault():
    assert worst_step(regressor(None).fit(X, y).predict) > 0.01


@pytest.mark.parametrize("seed", range(24))
def test_a_constraint_holds_whatever_the_shape_and_solver(seed):
    rng = np.random.default_rng(seed)
    directions = [1, *rng.integers(-1, 2, size=3).tolist()]
    height = int(rng.choice([1, 2, 2, 3]))
    options = {}
    if height > 1:
        options["activation_layer_sizes"] = tuple(rng.integers(1, 5, rng.integers(1, 3)).tolist())
        options["activation_sharing"] = str(rng.choice(["network", "layer", "neuron"]))
        options["feature_channels"] = int(rng.integers(3))
    model = regressor(
        directions,
        height=height,
        hidden_layer_sizes=tuple(rng.integers(1, 12, rng.integers(1, 4)).tolist()),
        solver=str(rng.choice(["adamw", "muon", "radam"])),
        engine="torch" if seed % 4 == 0 else "auto",
        scaling=["robust", "standard", None][seed % 3],
        batch_norm=bool(rng.integers(2)),
        dropout=float(rng.choice([0, 0.2])),
        value_embeddings=True,
        learning_rate_init=0.1,
        max_iter=2,
        **options,
    )
    assert worst_step(model.fit(X, y).predict, directions) < 1e-9


@pytest.mark.parametrize(
    ("params", "target"),
    [
        ({"loss": "tweedie"}, y.clip(min=0)),
        ({"loss": "quantile", "quantile": [0.8, 0.2]}, y),
        ({}, np.c_[y, -y]),
        ({"hidden_layer_sizes": ()}, -y),
    ],
    ids=["tweedie", "quantiles", "two targets", "no layers"],
)
def test_it_holds_for_every_output(params, target):
    assert worst_step(regressor(**params).fit(X, target).predict) < 1e-9


def test_it_holds_in_the_default_mixtures_and_concerns_the_second_class():
    params = {"monotonic_cst": DIRECTIONS, "max_iter": 3, "n_estimators": 10, "random_state": 0}
    assert worst_step(sknest.NestNetRegressor(**params).fit(X, y).predict) < 1e-9
    model = sknest.NestNetClassifier(**params).fit(X, np.where(y > 0, "yes", "no"))
    assert worst_step(lambda rows: model.predict_proba(rows)[:, 1]) < 1e-9
    assert np.ptp(model.predict_proba([[-2, 0, 0, 0], [2, 0, 0, 0]])[:, 1]) > 0.1


def test_it_holds_for_sparse_rows_with_weights():
    model = regressor().fit(sparse.csr_array(X), y, sample_weight=np.arange(300))
    assert worst_step(model.predict) < 1e-9


def test_it_holds_after_loading_and_further_training_and_in_onnx(tmp_path):
    sknest.save(regressor().fit(X, y), tmp_path / "model")
    model = pickle.loads(pickle.dumps(sknest.load(tmp_path / "model")))
    model.partial_fit(X, -y).set_params(warm_start=True).fit(X, -y)
    assert worst_step(model.predict) < 1e-9
    sknest.to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert worst_step(lambda rows: session.run(None, {"X": rows})[0]) < 1e-9


def test_bends_of_both_kinds_and_interactions_are_still_learned():
    target = np.tanh(2 * X[:, 0]) * (1 + X[:, 2].clip(-1, 1) ** 2) - X[:, 1] ** 3 / 8
    assert (
        regressor(hidden_layer_sizes=(32, 32), max_iter=60).fit(X, target).score(X, target) > 0.97
    )


def test_names_and_a_list_are_the_same(frame):
    table = frame(dict(zip("abcd", X.T, strict=True)))
    expected = regressor(max_iter=2).fit(table, y).predict(table)
    for constraints in {"b": -1, "a": 1.0}, np.array(DIRECTIONS), pd.Series(DIRECTIONS):
        assert_array_equal(
            regressor(constraints, max_iter=2).fit(table, y).predict(table), expected
        )


def test_no_direction_at_all_is_no_constraint():
    free, zeros = (regressor(constraints, max_iter=2).fit(X, y) for constraints in (None, [0] * 4))
    assert_array_equal(free.predict(X), zeros.predict(X))


def test_names_reach_it_through_a_pipeline():
    names = list("abcd")
    steps = StandardScaler().set_output(transform="pandas"), regressor({"a": 1, "b": -1})
    model = make_pipeline(*steps).fit(pd.DataFrame(X, columns=names), y)
    assert worst_step(lambda rows: model.predict(pd.DataFrame(rows, columns=names))) < 1e-9


def test_a_raw_frame_with_categories_gaps_and_a_date():
    days = pd.date_range("2020-01-01", periods=300, freq="3D")
    table = pd.DataFrame({"kind": ["p", "q", None] * 100, "size": X[:, 0], "day": days})
    table.loc[::7, "size"] = np.nan
    model = regressor({"size": -1, "day": 1}).fit(table, y + 3 * np.sin(days.day_of_year / 58))
    for row in 0, 1, 2:
        rows = table.iloc[[row] * len(GRID)]
        later = pd.date_range("2015-01-01", periods=len(GRID), freq="45D")
        assert np.diff(model.predict(rows.assign(size=GRID))).max() < 1e-9
        assert np.diff(model.predict(rows.assign(day=later))).min() > -1e-9


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": [1, 0]}, "each of the 4 columns"),
        ({"monotonic_cst": [2, 0, 0, 0]}, r"-1 \(falls\) or 0; got 2"),
        ({"monotonic_cst": ["up", 0, 0, 0]}, "got 'up'"),
        ({"monotonic_cst": {"age": 1}}, "'age' is not one. X has no names"),
        ({"monotonic_cst": {1: 1}}, "1 is not one. X has no names, so give a list"),
        (small.LBFGS, "solver='lbfgs'"),
        ({"activation_init": "zigzag"}, "activation_init='zigzag'"),
    ],
)
def test_what_cannot_hold_is_refused_by_name(params, message):
    model = regressor(**params)
    with pytest.raises(ValueError, match=f"monotonic_cst.*{message}"):
        model.fit(X, y)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize(
    ("labels", "count"), [(np.arange(300) % 3, "3 classes"), (X[:, :2] > 0, "2 labels")]
)
def test_more_than_two_classes_are_refused(labels, count):
    with pytest.raises(ValueError, match=f"two classes, but y has {count}"):
        sknest.NestNetClassifier(monotonic_cst=DIRECTIONS).fit(X, labels)


def test_a_categorical_column_is_refused():
    with pytest.raises(ValueError, match="Column 1 holds categories or text, but monotonic"):
        regressor(categorical_features=[1]).fit(X, y)


def test_further_training_cannot_change_the_constraint_or_the_layers():
    model = regressor(max_iter=1, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="monotonic_cst has changed"):
        model.set_params(monotonic_cst=None).fit(X, y)
    model.nets_[0].module_.network.dropout = torch.nn.Tanh()
    with pytest.raises(ValueError, match="monotonic_cst holds for members as they were built"):
        model.set_params(monotonic_cst=DIRECTIONS).fit(X, y)


def test_a_series_keeps_its_labels_in_a_file(tmp_path):
    table, directions = pd.DataFrame(X, columns=list("abcd")), pd.Series({"d": 0, "a": 1})
    sknest.save(regressor(max_iter=1, monotonic_cst=directions).fit(table, y), tmp_path / "model")
    assert sknest.load(tmp_path / "model").partial_fit(table, y).monotonic_cst == {"d": 0, "a": 1}
    with pytest.raises(ValueError, match="lists a column twice"):
        regressor(monotonic_cst=pd.Series([1, -1], ["a", "a"])).fit(table, y)


@pytest.mark.parametrize("directions", [{1: 1}, {"b": 1}, [0, 1, 0, 0], pd.Series([0, 1, 0, 0])])
def test_a_constraint_never_moves_to_another_column_under_rfe(directions):
    with pytest.raises(ValueError, match="monotonic_cst"):
        RFE(regressor(directions, max_iter=1)).fit(pd.DataFrame(X, columns=list("abcd")), y)


def test_a_position_is_refused_among_names():
    with pytest.raises(ValueError, match=r"1 is not one. Choose from \['a', 'b', 'c', 'd'\]"):
        regressor({1: 1}).fit(pd.DataFrame(X, columns=list("abcd")), y)


@pytest.mark.parametrize(
    ("directions", "columns"),
    [
        ({3: 1, 2: -1}, [3, 2, 1, 0]),
        (pd.Series([0, 0, -1, 1]), [3, 2, 1, 0]),
    ],
    ids=["integer names", "a series of them"],
)
def test_integer_keys_are_names_where_columns_bear_them(directions, columns):
    table = pd.DataFrame(X, columns=columns)
    by_name = regressor(directions, max_iter=2).fit(table, y)
    read_categorical_features = regressor(DIRECTIONS, max_iter=2).fit(table, y)
    assert_array_equal(by_name.predict(table), read_categorical_features.predict(table))


def test_a_stored_dict_of_positions_predicts_and_trains_on_as_a_list(tmp_path):
    model = regressor(max_iter=1).fit(X, y).set_params(monotonic_cst={0: 1, 1: -1})
    sknest.save(model, tmp_path / "model")
    for stored in sknest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(stored.predict(X), model.predict(X))
        stored.set_params(monotonic_cst=DIRECTIONS).partial_fit(X, y)
        assert worst_step(stored.predict) < 1e-9

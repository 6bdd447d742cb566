"""The box and the columns that an approximator's bound speaks of are those that were meant."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import sknest
from sknest import ConstructiveApproximator, SmoothApproximator, exact

# Its transpose, [[0, 2], [1, 3]], is a box too.
BOX = [[0, 1], [2, 3]]
POINTS = np.vstack([np.random.default_rng(0).uniform([0, 2], [1, 3], (300, 2)), [[0, 2], [1, 3]]])
FRAME = pd.DataFrame(POINTS, columns=["a", "b"])
RANGES = FRAME.agg(["min", "max"])

# These show the box without help from the names of X.
SELF_EXPLAINING = {
    "agg": RANGES,
    "transposed": RANGES.T,
    "max first": FRAME.agg(["max", "min"]),
    "describe": FRAME.describe(),
    "describe, transposed": FRAME.describe().T,
    "dict of pairs": {"a": (0, 1), "b": (2, 3)},
    "dict of dicts": {"a": {"min": 0, "max": 1}, "b": {"max": 3, "min": 2}},
    "dict of ends": {"High": FRAME.max(), "Low": FRAME.min()},
    "dict of ends, unlabelled": {"lower": [0, 2], "upper": [1, 3]},
    "series of pairs": pd.Series({"a": (0, 1), "b": (2, 3)}),
    "list of series": [RANGES["a"], RANGES["b"]],
    "frame of ends": pd.DataFrame({"low": [0, 2], "high": [1, 3]}),
    "polars ends": pl.DataFrame({"low": [0, 2], "high": [1, 3]}),
}
NEEDING_NAMES = {
    "quantiles": FRAME.quantile([0, 1]),
    "quantiles, transposed": FRAME.quantile([0, 1]).T,
    "minima and maxima": (FRAME.min(), FRAME.max()),
    "polars": pl.DataFrame({"a": [0, 1], "b": [2, 3]}),
    "pyarrow": pa.table({"a": [0, 1], "b": [2, 3]}),
}
REORDERED = {
    "columns reordered": RANGES[["b", "a"]],
    "rows reordered": RANGES.T[::-1],
    "keys reordered": {"b": (2, 3), "a": (0, 1)},
}
ALL_FORMS = SELF_EXPLAINING | NEEDING_NAMES | REORDERED


def slope(X):
    return np.asarray(X) @ [0.6, -0.8]


@pytest.fixture(params=["constructive", "smooth"])
def model(request):
    if request.param == "constructive":
        return ConstructiveApproximator(n=4, lipschitz=1)
    return SmoothApproximator(degree=1, tol=1e-3)


@pytest.fixture(params=["fitted", "pickled", "saved"])
def stored(request, tmp_path):
    """Passes a model through one way of storing it."""

    def round_trip(model):
        if request.param == "saved":
            sknest.save(model, tmp_path / "model")
            return sknest.load(tmp_path / "model")
        return pickle.loads(pickle.dumps(model)) if request.param == "pickled" else model

    return round_trip


class TestLabelledBounds:
    @pytest.mark.parametrize("form", ALL_FORMS)
    def test_fit_reads_them_by_name(self, model, form):
        model.set_params(bounds=ALL_FORMS[form]).fit(FRAME, slope(FRAME))
        assert model.bounds_.tolist() == BOX
        assert np.abs(model.predict(FRAME) - slope(FRAME)).max() <= model.error_bound_

    @pytest.mark.parametrize("form", SELF_EXPLAINING)
    def test_fit_function_takes_the_features_in_their_order(self, model, form):
        model.set_params(bounds=SELF_EXPLAINING[form]).fit_function(slope)
        assert model.bounds_.tolist() == BOX
        assert np.abs(model.predict(POINTS) - slope(POINTS)).max() <= model.error_bound_

    @pytest.mark.parametrize("form", NEEDING_NAMES)
    def test_a_table_that_reads_both_ways_is_refused(self, model, form):
        with pytest.raises(ValueError, match="which of its axes holds the features"):
            model.set_params(bounds=NEEDING_NAMES[form]).fit_function(slope)
        assert not hasattr(model, "bounds_")

    @pytest.mark.parametrize("form", ALL_FORMS)
    def test_a_stored_model_is_refitted_on_the_same_box(self, form, stored):
        model = ConstructiveApproximator(n=2, bounds=ALL_FORMS[form]).fit(FRAME, slope(FRAME))
        assert clone(stored(model)).fit(FRAME, slope(FRAME)).bounds_.tolist() == BOX

    @pytest.mark.parametrize("labels", [[2024, 2023], [0, 1], [1, 0], ["high", "low"]])
    def test_any_labels_serve(self, model, labels):
        X = pd.DataFrame(POINTS, columns=labels)
        ranges = X.agg(["min", "max"])
        for bounds in ranges, ranges.T, ranges[labels[::-1]], dict(zip(labels, BOX, strict=True)):
            assert model.set_params(bounds=bounds).fit(X, slope(X)).bounds_.tolist() == BOX

    def test_any_library_of_frames_serves(self, model, frame):
        model.set_params(bounds=RANGES).fit(frame(FRAME[["b", "a"]]), slope(FRAME))
        assert model.bounds_.tolist() == BOX[::-1]

    @pytest.mark.parametrize("n_features", [1, 3])
    def test_any_number_of_features_serves(self, n_features):
        box = [[j, 2 * j + 1] for j in range(n_features)]
        X = pd.DataFrame(np.transpose(box))
        for bounds in X.agg(["min", "max"]), X, X.T:
            assert np.array(exact.linear([1] * n_features, bounds=bounds).bounds).tolist() == box
        assert exact.digits(2, bounds=X[0].agg(["max", "min"])).bounds == ((0, 1),)

    @pytest.mark.parametrize(
        ("X", "bounds", "cause"),
        [
            (POINTS, RANGES, "the features have none"),
            (FRAME, RANGES[["a"]], r"names, \['a', 'b'\]; got \['a'\]"),
            (FRAME, RANGES.assign(y=0), r"got \['a', 'b', 'y'\]"),
            (FRAME, RANGES[["a", "a"]], "must differ"),
            (FRAME, FRAME.min(), r"one \(low, high\) pair"),
            (FRAME, FRAME.quantile([0, 0.5, 1]), "must be the feature names"),
            (FRAME, {"a": (0, 1), "b": (2, 3, 4)}, r"one \(low, high\) pair"),
            (FRAME, {}, r"one \(low, high\) pair"),
            (FRAME, {"min": FRAME.min(), "max": FRAME[["a"]].max()}, "the same labels"),
            (pd.DataFrame(POINTS), pd.DataFrame(BOX), "which of its axes"),
            (POINTS, RANGES.to_numpy(), "minima of X and then its maxima"),
        ],
    )
    def test_a_refusal_gives_the_cause(self, model, X, bounds, cause):
        with pytest.raises(ValueError, match=cause):
            model.set_params(bounds=bounds).fit(X, slope(X))
        assert not hasattr(model, "n_features_in_")

    def test_positions_out_of_order_are_refused(self, model):
        with pytest.raises(ValueError, match="names or positions"):
            model.set_params(bounds={1: (0, 1), 0: (2, 3)}).fit_function(slope)

    @pytest.mark.parametrize(
        "build",
        [
            lambda bounds: exact.linear([1, 1], bounds=bounds),
            lambda bounds: exact.linear_product([[1, 1]], tol=0.1, bounds=bounds),
            lambda bounds: exact.polynomial({(1, 1): 1}, tol=0.1, bounds=bounds),
            lambda bounds: exact.chebyshev(slope, lambda k: 1, tol=0.1, bounds=bounds),
        ],
    )
    def test_exact_constructions_read_them(self, build):
        assert build(RANGES).bounds == build(RANGES.T).bounds == ((0, 1), (2, 3))

    def test_approximation_curves_reads_them(self):
        options = {"methods": ["linear interpolation"], "max_evaluations": 100, "lipschitz": 1}
        curves, expected = (sknest.approximation_curves(slope, b, **options) for b in (RANGES, BOX))
        assert_array_equal(curves["error_bound"], expected["error_bound"])


class TestColumnLabels:
    @pytest.mark.parametrize(
        "labels", [[2023, 2024], [0, 1], [0.5, 1.5], pd.to_datetime(["2023", "2024"])]
    )
    def test_swapped_columns_are_refused(self, model, stored, labels):
        X = pd.DataFrame(POINTS[:20], columns=labels)
        model = stored(model.fit(X, slope(X)))
        assert_array_equal(model.predict(X), model.predict(X.to_numpy()))
        for method in evaluating_methods(model):
            with pytest.raises(ValueError, match="feature names should match"):
                method(X.iloc[:, ::-1])

    def test_labels_that_became_text_are_still_compared(self, model):
        X = pd.DataFrame(POINTS, columns=[2023, 2024])
        expected = model.fit(X, slope(X)).predict(X)
        assert_array_equal(model.predict(X.rename(columns=str)), expected)
        assert_array_equal(model.predict(pd.DataFrame(POINTS)), expected)
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(X[[2024, 2023]].rename(columns=str))

    @pytest.mark.filterwarnings("ignore:X does not have valid feature names")
    def test_labels_that_became_numbers_are_still_compared(self, model):
        model.fit(pd.DataFrame(POINTS, columns=["2023", "2024"]), slope(POINTS))
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(pd.DataFrame(POINTS, columns=[2024, 2023]))

    def test_the_labels_of_bounds_name_the_features_of_a_function(self, model, stored, frame):
        model = stored(model.set_params(bounds=RANGES).fit_function(slope))
        assert_array_equal(model.predict(frame(FRAME)), model.predict(POINTS))
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(frame(FRAME[["b", "a"]]))

    def test_a_new_fit_forgets_them(self, model):
        X = pd.DataFrame(POINTS, columns=[2023, 2024])
        other = X.set_axis([7, 8], axis=1)
        for refit in lambda: model.fit(POINTS, slope(X)), lambda: model.fit_function(slope):
            model.set_params(bounds=BOX).fit(X, slope(X))
            assert_array_equal(refit().predict(other), model.predict(POINTS))


def evaluating_methods(model):
    names = "predict", "predict_exact", "predict_gradient"
    methods = [getattr(model, name) for name in names if hasattr(model, name)]
    return [*methods, lambda X: model.score(X, np.arange(len(X)))]


class TestPointsOutside:
    @pytest.mark.parametrize("far", [[1.11, 2], [0, 1.89], [-1.7e308, 2], [Fraction(3), 2]])
    def test_far_points_are_refused(self, model, stored, far):
        model.set_params(bounds=BOX)
        for fitted in clone(model).fit(POINTS, slope(POINTS)), model.fit_function(slope):
            for method in evaluating_methods(stored(fitted)):
                with pytest.raises(ValueError, match=r"tenth of a side.*in row 1 "):
                    method([[0.5, 2.5], far])

    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_points_up_to_a_tenth_of_a_side_away_are_clipped(self, model, dtype):
        model.set_params(bounds=BOX).fit_function(slope)
        near, corners = np.array([[1.1, 3.1], [-0.1, 1.9]], dtype), [[1, 3], [0, 2]]
        assert_array_equal(model.predict(near), model.predict(corners))
        assert model.predict_exact(near) == model.predict_exact(corners)

    def test_each_feature_goes_by_its_own_side(self, model):
        model.set_params(bounds={"wide": (0, 100), "narrow": (0, 1)}).fit_function(slope)
        assert model.predict([[109, 1]]) == model.predict([[100, 1]])
        with pytest.raises(ValueError, match=r"feature 'narrow' is 2\.0.*\(0\.0, 1\.0\)"):
            model.predict([[50, 2]])

    def test_a_side_of_no_width_allows_for_rounding_alone(self, model):
        model.set_params(bounds=[(0, 1), (0.1, 0.1)]).fit_function(slope)
        assert model.predict(np.float32([[0.5, 0.1]])) == model.predict([[0.5, 0.1]])
        with pytest.raises(ValueError, match="tenth of a side"):
            model.predict([[0.5, 0.1001]])

    def test_the_advice_to_clip_works(self, model):
        model.set_params(bounds=RANGES).fit(FRAME, slope(FRAME))
        clipped = np.clip(FRAME + 9, *model.bounds_.T)
        assert (model.predict(clipped) == model.predict(FRAME[-1:])).all()

    def test_a_box_that_came_from_the_samples_refuses_nothing(self, model, stored):
        model = stored(model.fit(POINTS, slope(POINTS)).set_params(bounds=BOX))
        assert model.predict([[50, -50]]) == model.predict([[1, 2]])

    @pytest.mark.parametrize("bounds", [None, RANGES], ids=["inferred", "given"])
    def test_cross_validation_works(self, model, bounds):
        model.set_params(bounds=bounds)
        assert cross_val_score(model, FRAME, slope(FRAME), cv=3, error_score="raise").min() > 0.9

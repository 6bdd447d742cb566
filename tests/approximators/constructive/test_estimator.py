import itertools
import math
import pickle
import subprocess
import sys
import time
from fractions import Fraction

import gmpy2
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

from sknest import ConstructiveApproximator
from sknest._approximators.cells import cell_index
from sknest._approximators.constructive import neighbours
from sknest._approximators.constructive.grid import CellGrid

SQUARE = [(0, 1), (0, 1)]
CONSTRUCTIONS = ["compact", "paper"]
AWKWARD_INTERVALS = [
    (0, 1),
    (-1, 1),
    (0.1, 0.7),
    (-3e-310, 1e-309),
    (1e9, 1e9 + 1),
    (-8e307, 5e307),
]


def cone(X):
    return np.linalg.norm(X - 0.37, axis=1)


def never(X):
    raise AssertionError("f was called")


def uniform(n, d, seed=0):
    return np.random.default_rng(seed).random((n, d))


def worst_error(model, f):
    low, high = model.bounds_.T
    corners = list(itertools.product(*model.bounds_))
    X = np.vstack([low + (high - low) * uniform(20_000, len(low), seed=1), corners])
    return np.abs(model.predict(X) - f(X)).max()


def edge_floats(low, high, count):
    start, side = Fraction(low), (Fraction(high) - Fraction(low)) / count
    edges = np.array([float(start + k * side) for k in range(count + 1)])
    return np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])


def test_estimator_checks():
    check_estimator(ConstructiveApproximator(), on_skip=None)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("ConstructiveApproximator", ConstructiveApproximator())


class TestDecoder:
    @pytest.mark.parametrize(("low", "high"), AWKWARD_INTERVALS)
    @pytest.mark.parametrize("count", [2, 10, 97])
    def test_cells_and_strips_agree_with_fractions(self, low, high, count):
        x = edge_floats(low, high, count)
        width = Fraction(high) - Fraction(low)
        positions = [(Fraction(value) - Fraction(low)) / width * count for value in x]
        expected = [min(max(math.floor(u), 0), count - 1) for u in positions]
        assert cell_index(x, low, high, count).tolist() == expected
        strip = Fraction(1, 2 ** CellGrid(np.array([[low, high]], float), (count,)).strip_bits())
        assert not any(0 < -u % 1 < strip for u in positions if 0 < u < count - 1)

    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    @pytest.mark.parametrize(("low", "high"), AWKWARD_INTERVALS)
    def test_predict_is_the_rounded_network_at_awkward_floats(self, construction, low, high):
        model = ConstructiveApproximator(
            height=1, n=3, bounds=[(low, high)], construction=construction
        ).fit_function(lambda X: np.sin(9 * ((X[:, 0] - low) / (high - low))))
        extremes = [0.0, -0.0, 5e-324, -5e-324, 1.7e308, -1.7e308, *np.arange(-2, 13) / 10]
        X = np.concatenate([edge_floats(low, high, 9), extremes])[:, None]
        model._refuses_far_points = False  # As when the box is the range of the samples.
        assert model.predict(X).tolist() == list(map(float, model.predict_exact(X)))

    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    @pytest.mark.parametrize("everywhere", [False, True])
    @pytest.mark.parametrize(("d", "height", "n"), [(1, 3, 2), (2, 1, 5), (2, 2, 3), (3, 2, 2)])
    def test_predict_is_the_rounded_network(self, construction, everywhere, d, height, n):
        bounds = [(0, 1), (-0.5, 0.5), (0.1, 0.7)][:d]
        model = ConstructiveApproximator(
            height=height, n=n, bounds=bounds, construction=construction, everywhere=everywhere
        ).fit_function(cone)
        rng, K = np.random.default_rng(0), model.grid_shape_[0]
        pools = [[*edge_floats(*ends, K), *np.arange(-6, 12) / 10] for ends in bounds]
        X = np.column_stack([rng.choice(pool, 6 if everywhere else 25) for pool in pools])
        model._refuses_far_points = False
        assert model.predict(X).tolist() == list(map(float, model.predict_exact(X)))


class TestFitFunction:
    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    @pytest.mark.parametrize(("d", "height"), list(itertools.product((1, 2, 3), repeat=2)))
    def test_the_theorem_holds(self, construction, d, height):
        model = ConstructiveApproximator(
            height=height, n=5, lipschitz=1, bounds=[(0, 1)] * d, construction=construction
        ).fit_function(cone)
        assert model.certified_
        assert model.network_.height == height
        assert model.grid_shape_ == (int(5 ** ((height + 1) / d) + 1e-9),) * d
        assert worst_error(model, cone) <= model.error_bound_ <= model.theorem_error_bound_
        assert model.theorem_error_bound_ == pytest.approx(7 * d**0.5 * 5 ** (-(height + 1) / d))
        assert model.n_parameters_ <= model.parameter_bound_ == 6000 * d**2 * (height + 7) ** 2

    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    @pytest.mark.parametrize(
        ("stated", "f", "tol"),
        [
            ({"lipschitz": 1}, cone, 0.1),
            ({"lipschitz": 1, "holder_exponent": 0.5}, lambda X: cone(X) ** 0.5, 0.45),
            ({"modulus": np.log1p}, lambda X: np.log1p(cone(X)), 0.1),
        ],
    )
    def test_tol_is_met(self, construction, stated, f, tol):
        model = ConstructiveApproximator(
            tol=tol, bounds=[(-1, 2), (0, 0.5)], construction=construction, **stated
        ).fit_function(f)
        assert model.certified_
        assert worst_error(model, f) <= model.error_bound_ <= tol
        assert model.error_bound_ <= model.theorem_error_bound_
        assert model.n_parameters_ <= model.parameter_bound_

    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    def test_stated_noise_is_allowed_for(self, construction):
        model = ConstructiveApproximator(
            tol=0.1, lipschitz=1, noise=0.02, bounds=SQUARE, construction=construction
        ).fit_function(lambda X: cone(X) + 0.02 * np.sin(1e4 * X[:, 0]))
        assert model.certified_
        assert worst_error(model, cone) <= model.error_bound_ <= 0.1

    def test_the_compact_bound_is_tight(self):
        model = ConstructiveApproximator(tol=0.01, lipschitz=1, bounds=[(0, 1)]).fit_function(cone)
        assert worst_error(model, cone) > 0.9 * model.error_bound_

    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    def test_everywhere_extends_the_bound_into_the_strips(self, construction):
        def overshoot(everywhere):
            model = ConstructiveApproximator(
                height=1, n=12, lipschitz=1, bounds=[(0, 1)], construction=construction
            ).set_params(everywhere=everywhere)
            model.fit_function(cone)
            gaps = [Fraction(1, 3 * 2**bits) for bits in range(70, 130, 2)]
            X = [[Fraction(k, 144) - gap] for k in (71, 72) for gap in gaps]
            errors = [
                y - (x - Fraction(0.37)) for (x,), y in zip(X, model.predict_exact(X), strict=True)
            ]
            return max(map(abs, errors)) / model.error_bound_

        assert overshoot(everywhere=True) <= 1 < overshoot(everywhere=False)

    @pytest.mark.parametrize(("height", "n", "most"), [(2, 100, 8000), (3, 32, 4000)])
    def test_a_million_cells_take_few_parameters(self, height, n, most):
        model = ConstructiveApproximator(height=height, n=n, lipschitz=1, bounds=SQUARE)
        assert math.prod(model.fit_function(cone).grid_shape_) >= 10**6
        assert model.n_parameters_ <= most
        assert model.predict([[0.3, 0.7]])[0] == float(model.predict_exact([[0.3, 0.7]])[0])

    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    @pytest.mark.parametrize("bounds", [[(0, 1), (2, 2)], [(1, 1)], [(0, 1)] * 70])
    @pytest.mark.filterwarnings("ignore:The grid has one cell")
    def test_flat_and_many_axes_work(self, construction, bounds):
        model = ConstructiveApproximator(n=2, lipschitz=1, bounds=bounds, construction=construction)
        X = np.array(bounds, dtype=float).T
        assert np.abs(model.fit_function(cone).predict(X) - cone(X)).max() <= model.error_bound_
        assert model.predict(X).tolist() == list(map(float, model.predict_exact(X)))

    @pytest.mark.parametrize("construction", CONSTRUCTIONS)
    @pytest.mark.parametrize("value", [0.0, -0.1])
    def test_a_constant_is_exact(self, construction, value):
        model = ConstructiveApproximator(n=2, bounds=SQUARE, construction=construction)
        model.fit_function(lambda X: np.full(len(X), value))
        assert model.predict_exact([[0.2, 0.9]]) == [value]

    def test_a_far_box_and_large_values_raise_no_false_alarm(self):
        def f(X):
            return 3 * X[:, 0] - 2e9

        model = ConstructiveApproximator(tol=1e-3, lipschitz=3, bounds=[(1e9, 1e9 + 1)])
        assert worst_error(model.fit_function(f), f) <= model.error_bound_ <= 1e-3

    @pytest.mark.parametrize(
        "f", [lambda X: 1.05 * cone(X), lambda X: X @ [0.9, 0.45], lambda X: X[:, 0] > 0.5]
    )
    def test_a_contradicted_constant_certifies_nothing(self, f):
        model = ConstructiveApproximator(tol=0.05, lipschitz=1, bounds=SQUARE)
        with pytest.warns(UserWarning, match="contradict"):
            model.fit_function(f)
        assert (model.certified_, model.error_bound_) == (False, math.inf)
        assert model.theorem_error_bound_ is None

    def test_for_a_black_box_without_a_modulus_the_bound_is_an_estimate(self):
        model = ConstructiveApproximator(n=10, bounds=SQUARE)
        model.fit_function(lambda X: cone(np.asarray(X)))
        assert not model.certified_
        assert model.error_bound_ == pytest.approx(worst_error(model, cone), rel=0.3)

    @pytest.mark.parametrize(
        ("params", "message"),
        [
            ({"n": 1000}, r"999,950,884 cells.*Lower n"),
            ({"n": 10**3000}, "about 1.0e9000 cells"),
            ({"tol": 1e-6, "lipschitz": 1}, r"cells.*Raise tol"),
            ({"tol": 1e-300, "lipschitz": 1}, "out of reach"),
            ({"tol": 0.1, "lipschitz": 1, "noise": 0.1}, "out of reach"),
            ({"n": 1000, "max_cells": 10**12}, r"bits.*Lower n"),
            ({"n": 1, "height": 40, "construction": "paper"}, r"bits.*'compact'"),
            (
                {"n": 1, "bounds": [(0, 1)] * 8, "construction": "paper", "everywhere": True},
                r"too long.*everywhere=False",
            ),
            ({"n": 2, "tol": 0.1}, "not both"),
            ({"n": 2, "lipschitz": 1, "modulus": abs}, "not both"),
            ({}, "n or tol"),
            ({"tol": 0.1}, "Pass lipschitz or modulus"),
            ({"n": 2, "lipschitz": 0}, "lipschitz"),
            ({"n": 2, "lipschitz": np.nan}, "lipschitz"),
            ({"n": 2, "modulus": lambda t: -t}, "non-negative"),
            ({"n": 2, "modulus": lambda t: 1 / t}, "not decrease"),
            ({"n": 2, "modulus": math.sqrt}, "accept an array"),
            ({"n": 2, "bounds": None}, "needs bounds"),
            ({"n": 2, "bounds": (0, 1)}, "pair for each feature"),
            ({"n": 2, "bounds": [(1, 0)]}, "low <= high"),
            ({"n": 2, "bounds": [(-1e308, 1e308)]}, "finite width"),
        ],
    )
    def test_a_bad_request_is_refused_before_f_is_called(self, params, message):
        model, start = ConstructiveApproximator(**{"bounds": SQUARE, **params}), time.process_time()
        with pytest.raises(ValueError, match=message):
            model.fit_function(never)
        assert time.process_time() - start < 1
        with pytest.raises(NotFittedError):
            model.predict([[0, 0]])

    @pytest.mark.parametrize(
        ("f", "message"),
        [
            (lambda X: np.where(X[:, 0] > 0.5, np.nan, 0), "no NaN"),
            (lambda X: X.T, "returned shape"),
            (lambda X: 1.0, "returned shape"),
            (lambda X: X[:, 0] * 1j, "real numbers"),
            (lambda X: X[:, 0] + 1e15, "centre f"),
        ],
    )
    def test_a_bad_target_leaves_the_earlier_fit(self, f, message):
        model = ConstructiveApproximator(tol=0.1, lipschitz=1, bounds=SQUARE).fit_function(cone)
        before = model.predict(uniform(9, 2))
        with pytest.raises(ValueError, match=message):
            model.fit_function(f)
        assert (model.predict(uniform(9, 2)) == before).all()

    def test_progress_is_shown_only_when_asked(self, capsys):
        model = ConstructiveApproximator(n=3, bounds=SQUARE).fit_function(cone)
        assert capsys.readouterr() == ("", "")
        model.set_params(verbose=True).fit_function(cone)
        assert "Sampling f: 100%" in (shown := capsys.readouterr().err)
        assert "Wiring the network: 100%" in shown


class TestFit:
    @pytest.mark.parametrize(
        "params", [{}, {"n": 8}, {"tol": 0.3}, {"noise": 0.05}, {"holder_exponent": 0.5}]
    )
    def test_the_certificate_holds_between_the_samples(self, params):
        model = ConstructiveApproximator(lipschitz=1, bounds=SQUARE, **params)
        X = uniform(300, 2)
        model.fit(X, cone(X) + model.noise * (2 * uniform(300, 1, seed=2)[:, 0] - 1))
        assert model.certified_
        assert worst_error(model, cone) <= model.error_bound_ <= params.get("tol", 0.4)
        assert (model.parameter_bound_ is None) == params.keys().isdisjoint({"n", "tol"})
        assert model.predict(X[:3]).tolist() == list(map(float, model.predict_exact(X[:3])))

    @pytest.mark.parametrize("d", [2, 9])
    def test_the_certificate_holds_past_the_budget_of_pairs(self, d, monkeypatch):
        monkeypatch.setattr(neighbours, "_MAX_PAIRS", 10**5)
        X = uniform(1500, d)
        model = ConstructiveApproximator(n=10, lipschitz=1, bounds=[(0, 1)] * d).fit(X, cone(X))
        assert model.certified_
        assert worst_error(model, cone) <= model.error_bound_
        with pytest.warns(UserWarning, match="contradict"):
            model.fit(X, 2 * cone(X))

    @pytest.mark.parametrize("scale", [1e-200, 1e200])
    def test_the_certificate_does_not_depend_on_the_units(self, scale):
        X = uniform(50, 2)
        plain = ConstructiveApproximator(n=5, lipschitz=1).fit(X, cone(X))
        scaled = ConstructiveApproximator(n=5, lipschitz=1 / scale).fit(X * scale, cone(X))
        assert scaled.error_bound_ == pytest.approx(plain.error_bound_)

    def test_conflicting_duplicates_report_the_noise_they_need(self):
        model = ConstructiveApproximator(lipschitz=1)
        with pytest.warns(UserWarning, match="errors of 0.25"):
            assert not model.fit([[0], [0], [1]], [0, 0.5, 0]).certified_
        assert model.set_params(noise=0.25).fit([[0], [0], [1]], [0, 0.5, 0]).certified_

    @pytest.mark.parametrize(
        ("params", "message"),
        [
            ({"tol": 0.02, "lipschitz": 1}, "add samples"),
            ({"construction": "paper", "n": 2}, "fit_function only"),
            ({"bounds": [(0, 1)]}, "each of the 2 features"),
        ],
    )
    def test_a_bad_request_is_refused(self, params, message):
        with pytest.raises(ValueError, match=message):
            ConstructiveApproximator(**params).fit(uniform(20, 2), cone(uniform(20, 2)))

    @pytest.mark.parametrize("d", [10, 30])
    def test_many_features_need_no_constant(self, d):
        X, y = make_friedman1(2000, d, noise=1, random_state=0)
        model = ConstructiveApproximator().fit(X[:1500], y[:1500])
        assert model.score(X[1500:], y[1500:]) > 0.6
        assert not model.certified_
        assert model.parameter_bound_ is model.theorem_error_bound_ is None

    def test_a_pure_interaction_is_found(self):
        X = uniform(1200, 2)
        y = np.sin(2 * np.pi * X).prod(axis=1)
        assert ConstructiveApproximator().fit(X[:900], y[:900]).score(X[900:], y[900:]) > 0.9

    def test_it_can_be_tuned_in_a_pipeline(self):
        X, pipeline = uniform(300, 2), make_pipeline(StandardScaler(), ConstructiveApproximator())
        search = GridSearchCV(pipeline, {"constructiveapproximator__n": np.array([2, 3, 6])}, cv=2)
        assert search.fit(X, cone(X)).best_params_ == {"constructiveapproximator__n": 6}


class TestState:
    @pytest.fixture(scope="class")
    @staticmethod
    def model():
        X = pd.DataFrame(uniform(40, 2), columns=["a", "b"])
        return ConstructiveApproximator(height=3, n=3, lipschitz=1).fit(X, cone(X))

    def test_a_pickle_keeps_everything(self, model):
        data = pickle.dumps(model)
        loaded, X = pickle.loads(data), pd.DataFrame(uniform(3, 2), columns=["a", "b"])
        assert b"gmpy2" not in data
        assert b"sknest._" not in data
        assert (loaded.predict(X) == model.predict(X)).all()
        assert loaded.predict_exact(X) == model.predict_exact(X)
        assert len(loaded.network_.subnetworks) == len(model.network_.subnetworks)
        for name in ("n_parameters_", "n_bits_", "error_bound_", "certified_", "parameter_bound_"):
            assert getattr(loaded, name) == getattr(model, name)

    def test_a_damaged_state_is_refused(self, model):
        fitted = model._export_fitted()
        damages = [{key: "text"} for key in fitted]
        damages += [{"grid_shape": np.array(shape)} for shape in ([2**40] * 2, [0, 1], [9, 8])]
        damages += [{"feature_names": ["a"]}, {"network": {}}, {"table": fitted["table"][:, 0]}]
        damages += [{"error_bounds": bounds} for bounds in ([np.nan], [], [1.0, 1.0])]
        for damage in damages:
            blank = ConstructiveApproximator()
            with pytest.raises(ValueError, match="damaged"):
                blank._import_fitted({**fitted, **damage})
            assert vars(blank) == vars(ConstructiveApproximator())

    def test_fit_function_forgets_the_column_names(self, model):
        refitted = pickle.loads(pickle.dumps(model)).set_params(bounds=[(0, 1)]).fit_function(cone)
        assert not hasattr(refitted, "feature_names_in_")


def test_the_gmpy2_context_does_not_matter():
    model = ConstructiveApproximator(n=3, lipschitz=1, bounds=SQUARE, construction="paper")
    expected = model.fit_function(cone).predict(uniform(50, 2))
    with gmpy2.context(precision=5, round=gmpy2.RoundUp):
        assert (model.fit_function(cone).predict(uniform(50, 2)) == expected).all()


def test_the_approximators_import_neither_torch_nor_numba():
    script = (
        "import sys, sknest\n"
        "for cls in (sknest.ConstructiveApproximator, sknest.SmoothApproximator):\n"
        "    cls().fit([[0], [1], [2]], [0, 1, 4]).predict_exact([[1]])\n"
        "assert not {'torch', 'numba', 'skorch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

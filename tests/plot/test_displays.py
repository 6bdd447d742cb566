"""What the displays draw, against the model's own numbers."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from sknest import ConstructiveApproximator, NestNetRegressor, SmoothApproximator
from sknest.exact import Network, Neuron
from sknest.plot import (
    ActivationDisplay,
    ApproximationDisplay,
    FeatureActivationDisplay,
    LossCurveDisplay,
    NestingDisplay,
)

SMALL = {"hidden_layer_sizes": (4, 3), "max_iter": 3, "n_estimators": 2, "random_state": 0}
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "kind": rng.choice(["a", "b"], 200),
        "$x_$": 1000 + rng.normal(size=200),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.random(200) * 300, "D"),
        "gaps": np.where(rng.random(200) < 0.2, np.nan, rng.random(200)),
    }
)
y = X["$x_$"].to_numpy()


@pytest.fixture(autouse=True)
def _figures():
    """Render whatever a test has drawn, which is when matplotlib finds most mistakes."""
    plt.switch_backend("agg")
    yield
    figures = list(map(plt.figure, plt.get_fignums()))
    plt.close("all")
    for figure in figures:
        figure.draw_without_rendering()


@pytest.fixture(scope="module")
def model():
    return NestNetRegressor(**SMALL).fit(X, y)


@pytest.fixture(scope="module")
def plane():
    model = ConstructiveApproximator(tol=0.3, lipschitz=2, bounds=[(0, 1), (2, 4)])
    return model.fit_function(total)


def total(X):
    return X.sum(axis=1)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


class TestActivations:
    @pytest.mark.parametrize(
        ("sharing", "n_functions"), [("network", [1]), ("layer", [1, 1]), ("neuron", [4, 3])]
    )
    def test_each_function_is_drawn_beside_its_start(self, sharing, n_functions):
        params = {"activation_sharing": sharing, "activation_init": "zigzag", "height": 3}
        model = NestNetRegressor(**SMALL | params).fit(X, y)
        display = ActivationDisplay.from_estimator(model, X, member=1)
        activations = model.nets_[1].module_.network.activations
        for ax, count, activation in zip(display.axes_, n_functions, activations, strict=False):
            *learned, start = ax.lines
            x, drawn = np.transpose([line.get_data() for line in learned], (1, 2, 0))
            assert x.shape[1] == count
            assert_allclose(drawn, activation(torch.tensor(x)).detach(), atol=1e-6)
            x, drawn = start.get_data()
            assert_allclose(drawn, np.abs(x) - 2 * np.maximum(x - 0.5, 0), atol=1e-6)
        assert len(display.axes_) == len(n_functions)

    def test_the_range_is_that_of_the_real_inputs(self):
        rows = rng.normal(size=(300, 2))
        model = NestNetRegressor(3, feature_channels=0, scaling=None, max_iter=1, n_estimators=1)
        model.fit(rows, total(rows))
        member = model.nets_[0].module_
        seen = member.network.linears[0](torch.tensor(rows).float() * member.gain).detach()
        display = ActivationDisplay.from_estimator(model, rows)
        assert_allclose(display.x[0][[0, -1], 0], np.quantile(seen, [0.005, 0.995]), atol=1e-5)
        assert display.counts[0].sum() == pytest.approx(0.99 * seen.numel(), abs=2)

    def test_what_cannot_be_drawn_is_refused(self, model):
        with pytest.raises(ValueError, match="member must be an integer from 0 to 1"):
            ActivationDisplay.from_estimator(model, X, member=2)
        linear = NestNetRegressor((), max_iter=1, n_estimators=1).fit(X, y)
        with pytest.raises(ValueError, match="no activations"):
            ActivationDisplay.from_estimator(linear, X)


class TestFeatures:
    def test_columns_are_named_and_in_their_own_units(self, model):
        display = FeatureActivationDisplay.from_estimator(model, X)
        assert [ax.get_xlabel() for ax in display.axes_] == ["$x_$", "day", "gaps"]
        for x, name in zip(display.x, display.feature_names, strict=True):
            assert X[name].min() <= x[0] < X[name].median() < x[-1] <= X[name].max()

    def test_the_curves_are_what_the_first_layer_reads(self, model):
        display = FeatureActivationDisplay.from_estimator(model, X, features="gaps")
        rows = np.zeros((len(display.x[0]), 4))
        rows[:, 3] = display.x[0]
        member = model.nets_[0].module_
        seen = []
        with member.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            model.module_(torch.tensor(rows))
        varying = seen[0].detach().numpy()[:, np.ptp(seen[0].detach().numpy(), axis=0) > 0]
        drawn = np.transpose([line.get_ydata() for line in display.axes_[0].lines])
        assert_allclose(drawn, varying[:, 1:], atol=1e-5)  # The first is the column itself.

    @pytest.mark.parametrize("features", [["kind"], ["other"], [4], []], ids=str)
    def test_a_column_without_activations_is_refused(self, features, model):
        with pytest.raises(ValueError, match="gaps"):
            FeatureActivationDisplay.from_estimator(model, X, features=features)

    def test_a_model_without_them_is_refused(self):
        model = NestNetRegressor(**SMALL, height=1).fit(X, y)
        with pytest.raises(ValueError, match="no feature activations"):
            FeatureActivationDisplay.from_estimator(model, X)


class TestLosses:
    def test_two_models_share_the_axes(self, model):
        ax = LossCurveDisplay.from_estimator(model, name="A").ax_
        other = NestNetRegressor(**SMALL, early_stopping=False).fit(X, y)
        assert LossCurveDisplay.from_estimator(other, name="B", ax=ax).ax_ is ax
        assert legend(ax) == ["A, training", "A, validation", "B, training"]
        curves = [model.loss_curve_, model.validation_loss_curve_, other.loss_curve_]
        assert [list(line.get_ydata()) for line in ax.lines] == curves

    def test_validation_is_drawn_at_the_epochs_that_had_it(self):
        model = NestNetRegressor(**SMALL, warm_start=True).partial_fit(X, y)
        model.fit(X, y, X_val=X, y_val=y).partial_fit(X, y)
        drawn = LossCurveDisplay.from_estimator(model).ax_.lines[1].get_ydata()
        assert_array_equal(drawn, [np.nan, *model.validation_loss_curve_, np.nan])

    @pytest.mark.parametrize(("last", "scale"), [(0.5, "linear"), (0.01, "log"), (-1, "linear")])
    def test_a_steep_positive_curve_gets_a_log_scale(self, last, scale):
        assert LossCurveDisplay(train_loss=[1, last]).plot().ax_.get_yscale() == scale


class TestApproximation:
    def test_a_slice_shows_the_network_the_target_and_the_band(self, plane):
        ax = ApproximationDisplay.from_estimator(plane, total, feature=1, through=[0.25, 3]).ax_
        (x, network), (_, target) = (line.get_data() for line in ax.lines)
        assert (x[0], x[-1]) == (2, 4)
        assert_array_equal(network, plane.predict(np.column_stack([0 * x + 0.25, x])))
        assert_allclose(target, x + 0.25)
        band = ax.collections[0].get_paths()[0].vertices[:, 1]
        assert band.max() == network.max() + plane.error_bound_
        assert legend(ax)[-1].startswith("Certified")

    def test_an_estimate_is_not_called_certified(self):
        model = SmoothApproximator(tol=1e-3, bounds=[(0, 1)]).fit_function(np.exp)
        ax = ApproximationDisplay.from_estimator(model, np.exp, kind="error").ax_
        assert 0 < np.abs(ax.lines[0].get_ydata()).max() < 1e-3
        assert legend(ax)[-1].startswith("Estimated")

    def test_one_of_several_outputs_is_drawn_with_its_own_bound(self):
        def f(X):
            return X * [1, 30]

        model = ConstructiveApproximator(n=3, bounds=[(0, 1)]).fit_function(f)
        for output in None, 2, -1:
            with pytest.raises(ValueError, match="2 output"):
                ApproximationDisplay.from_estimator(model, f, output=output)
        display = ApproximationDisplay.from_estimator(model, f, output=1)
        assert_array_equal(display.target, 30 * display.x)
        assert_array_equal(display.prediction, model.predict(display.x[:, None])[:, 1])
        assert display.error_bound == model.error_bound_[1]
        outermost, *_ = NestingDisplay.from_estimator(model).networks.values()
        assert len(outermost[-1]) == 2

    def test_an_infinite_bound_has_no_band(self):
        x = np.arange(3.0)
        display = ApproximationDisplay(x=x, prediction=x, error_bound=np.inf, certified=False)
        assert legend(display.plot().ax_) == ["Network"]

    @pytest.mark.parametrize(
        "options",
        [{"through": [0, 0]}, {"through": [1]}, {"kind": "error"}, {"kind": "3d"}],
        ids=str,
    )
    def test_bad_options_are_refused_before_a_figure_is_made(self, options, plane):
        with pytest.raises(ValueError, match=next(iter(options))):
            ApproximationDisplay.from_estimator(plane, **options)
        assert not plt.get_fignums()


class TestNesting:
    @pytest.mark.parametrize("height", [1, 2, 4])
    def test_each_row_is_activated_by_the_next(self, height):
        model = NestNetRegressor(**SMALL, height=height, feature_channels=0).fit(X, y)
        networks = NestingDisplay.from_estimator(model).networks
        assert len(networks) == height
        assert [layers[1][0] for layers in networks.values()] == [*list(networks)[1:], "relu"]

    def test_an_approximator_shows_its_real_widths(self, plane):
        whole, *inner = NestingDisplay.from_estimator(plane).networks.values()
        assert list(map(len, whole)) == [2, *map(len, plane.network_.layers)]
        assert len(inner) == len(plane.network_.subnetworks)

    def test_a_large_network_says_what_is_left_out(self):
        network = "step"
        for _ in range(8):
            network = Network(1, [[Neuron({0: 1}, 0, network)]] * 30 + [[Neuron({0: 1})]])
        ax = NestingDisplay.from_network(network).ax_
        assert "2 more, not drawn" in legend(ax)
        assert "+22\nlayers" in [text.get_text() for text in ax.texts]


class TestAllDisplays:
    def test_panels_go_on_the_given_axes_or_divide_one(self, model):
        figure, axes = plt.subplots(1, 4)
        display = FeatureActivationDisplay.from_estimator(model, X, ax=axes[:3])
        assert list(display.axes_) == list(axes[:3])
        assert display.plot(axes[3]).figure_ is figure
        assert len(figure.axes) == 6
        with pytest.raises(ValueError, match="3 panels, but ax holds 2"):
            display.plot(axes[:2])
        with pytest.raises(TypeError, match="must be a matplotlib Axes"):
            display.plot(figure)

    def test_drawing_changes_neither_the_model_nor_torchs_generator(self, model):
        before = model.predict(X)
        state = torch.get_rng_state()
        for display in ActivationDisplay, FeatureActivationDisplay:
            display.from_estimator(model, X)
        assert_array_equal(model.predict(X), before)
        assert torch.equal(torch.get_rng_state(), state)

    def test_unfitted_and_unsuitable_estimators_are_refused(self, model, plane):
        for blank in NestNetRegressor(), SmoothApproximator():
            with pytest.raises(NotFittedError):
                NestingDisplay.from_estimator(blank)
        for display, wrong in (LossCurveDisplay, plane), (ApproximationDisplay, model):
            with pytest.raises(TypeError, match="This display takes"):
                display.from_estimator(wrong)

    def test_the_missing_package_is_named(self, model, monkeypatch):
        monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
        with pytest.raises(ImportError, match="pip install matplotlib"):
            LossCurveDisplay.from_estimator(model)

    def test_importing_needs_neither_matplotlib_nor_torch(self):
        code = "import sys, sknest.plot; exit(bool({'torch', 'matplotlib'} & set(sys.modules)))"
        subprocess.run([sys.executable, "-c", code], check=True)

"""The comparison of methods on a user's function, and its display."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from sknest import ConstructiveApproximator, approximation_curves, presets
from sknest._curves.methods import METHODS
from sknest.plot import ApproximationCurvesDisplay

QUICK = [name for name in METHODS if "trained" not in name and "certified" not in name]
POLYNOMIALS = ["Liang-Srikant", "Chebyshev interpolation"]


def arch(X):
    assert (X >= -2).all()
    assert (X <= 5).all()
    return abs(np.sin(X.sum(axis=1) / X.shape[1] ** 0.5))


@pytest.fixture(scope="module")
def table():
    with pytest.MonkeyPatch.context() as patch:  # A bound must hold however short the training is.
        patch.setattr(presets, "function_fitting", partial(presets.function_fitting, max_iter=5))
        return pd.DataFrame(approximation_curves(arch, [(-2, 5)], lipschitz=1, max_evaluations=128))


def test_every_method_has_rows_and_no_proved_bound_is_beaten(table):
    assert table["method"].unique().tolist() == list(METHODS)
    assert (table["certified"] == ~table["method"].isin(POLYNOMIALS)).all()
    assert (table["max_error"] <= table["error_bound"])[table["certified"]].all()
    assert (table[["n_parameters", "n_bits", "max_error", "fit_time"]] > 0).all(axis=None)


def test_a_row_is_that_of_the_estimator(table):
    model = ConstructiveApproximator(height=1, n=10, lipschitz=1, bounds=[(-2, 5)])
    row = table[table["method"] == "constructed, height 1"].iloc[1]
    expected = model.fit_function(arch).n_parameters_, model.n_bits_, model.error_bound_
    assert tuple(row[["n_parameters", "n_bits", "error_bound"]]) == expected


def test_interpolation_has_its_known_errors():
    methods = ["linear interpolation", "Chebyshev interpolation"]
    curves = approximation_curves(lambda X: (X**2).sum(axis=1), [(1, 3)] * 2, methods=methods)
    is_linear = curves["method"] == methods[0]
    spacing = 2 / (np.sqrt(curves["n_parameters"][is_linear]) - 1)
    assert curves["max_error"][is_linear] == pytest.approx(spacing**2 / 2, rel=0.01)
    assert curves["max_error"][~is_linear].max() < 1e-10
    assert np.isnan(curves["error_bound"]).all()
    assert not curves["certified"].any()


def test_a_certified_network_needs_a_formula_or_a_constant():
    options = {"methods": "certified NestNet", "max_evaluations": 1000}
    curves = approximation_curves(np.exp, [(0, 1)], **options)
    assert curves["certified"].all()
    assert (curves["max_error"] <= curves["error_bound"]).all()
    assert (curves["error_bound"] <= (np.e - 1) * np.array([0.1, 0.01])).all()
    with pytest.raises(ValueError, match=r"certify can enclose, or else lipschitz"):
        approximation_curves(arch, [(-2, 5)], **options)


def test_the_zero_function_is_fitted_exactly():
    curves = approximation_curves(np.zeros_like, [(0, 1)], methods=POLYNOMIALS, max_evaluations=16)
    assert set(curves["method"]) == set(POLYNOMIALS)
    assert not curves["max_error"].any()


def test_methods_that_do_not_suit_are_left_out_unless_they_are_named():
    box = [(-2, 5)] * 4
    suitable = [name for name in QUICK if name not in ("Liang-Srikant", "shallow network")]
    curves = approximation_curves(arch, box, lipschitz=1, methods=suitable, max_evaluations=2000)
    assert not (curves["max_error"] > curves["error_bound"]).any()
    with pytest.raises(ValueError, match="'shallow network' has no fit for 4 features"):
        approximation_curves(arch, box, methods="shallow network")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lipschitz": 0.9}, "values of f contradict lipschitz=0.9: "),
        ({"methods": ["spline"]}, r"methods must list some of .*got \['spline'\]"),
        ({"methods": []}, "methods must list"),
        ({"max_evaluations": 2**23}, "max_evaluations must be an integer from 16 to 4194304"),
        ({"bounds": [(1, 1)]}, "low < high"),
        ({"bounds": [(0, 1)] * 33}, "32 features"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        approximation_curves(arch, **{"bounds": [(-2, 5)]} | change)


def test_the_display_draws_errors_and_proved_bounds_and_keeps_names_as_text(table):
    extra = table[table["method"] == "linear interpolation"].assign(method=r"_my $\own$")
    ax = Figure().subplots()
    ApproximationCurvesDisplay(table=pd.concat([extra, table]), size="n_bits").plot(ax)
    ax.figure.draw_without_rendering()
    assert ax.lines[0].get_xydata().tolist() == extra[["n_bits", "max_error"]].to_numpy().tolist()
    assert ax.lines[1].get_ydata().tolist() == extra["error_bound"].tolist()
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [r"_my $\own$", *METHODS, "proved bound"]
    with pytest.raises(ValueError, match="size must be one of"):
        ApproximationCurvesDisplay(table=table, size="bits").plot(ax)


@pytest.mark.filterwarnings("ignore:The sampled values")
@pytest.mark.parametrize("method", ["constructed, height 2", "linear interpolation"])
def test_a_contradiction_that_one_fit_finds_voids_the_table(method):
    def f(X):  # Too narrow for the random points: at an end, and at the centre of a cell.
        return (X[:, 0] == 0) | np.isclose(X[:, 0], 0.5 / 27, rtol=1e-9)

    with pytest.raises(ValueError, match=r"contradict lipschitz=1: .*they change"):
        approximation_curves(f, [(0, 1)], lipschitz=1, methods={method}, max_evaluations=100)


def test_the_display_takes_no_unmarked_row_as_proved(table):
    extra = pd.DataFrame({"method": "own", "n_parameters": [1], "max_error": 1, "error_bound": 2})
    ax = Figure().subplots()
    ApproximationCurvesDisplay(table=pd.concat([table[~table["certified"]], extra])).plot(ax)
    assert ":" not in [line.get_linestyle() for line in ax.lines]
    with pytest.raises(ValueError, match=r"lacks \['certified'\]"):
        ApproximationCurvesDisplay(table=extra).plot(ax)

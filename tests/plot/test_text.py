"""A user's text is shown as it is written."""

import html
import io
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.utils import estimator_html_repr

from sknest import plot
from tests.small import classifier, halves

NAMES = ["$a_$", "$5 to $10", "_private", r"cost in \$"]
LINE = np.linspace(1, 2, 5)
CURVE = [LINE[:, None]]
COUNTS = [np.ones(3)]
ONE_ROW = {"n_parameters": [3], "max_error": [0.1], "error_bound": [0.2], "certified": [True]}
DISPLAYS = {
    "losses": lambda name: plot.LossCurveDisplay(train_loss=LINE, name=name),
    "curves": lambda name: plot.ApproximationCurvesDisplay(table=ONE_ROW | {"method": [name]}),
    "nesting": lambda name: plot.NestingDisplay(networks={name: [["identity"], ["relu"]]}),
    "activations": lambda name: plot.ActivationDisplay(
        x=CURVE, learned=CURVE, initial=CURVE, counts=COUNTS, titles=[name]
    ),
    "features": lambda name: plot.FeatureActivationDisplay(
        x=[LINE], channels=CURVE, counts=COUNTS, feature_names=[name]
    ),
    "approximation": lambda name: plot.ApproximationDisplay(
        x=LINE, prediction=LINE, error_bound=0.1, certified=True, feature_name=name
    ),
}


@pytest.fixture(autouse=True)
def _figures():
    """Leave out the labels of the ticks, which take most of the time to draw."""
    plt.switch_backend("agg")
    with plt.rc_context({"xtick.labelbottom": False, "ytick.labelleft": False}):
        yield
    plt.close("all")


def rendered(figure):
    """Return each piece of text in the picture. Mathtext would come out a letter at a time."""
    picture = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    elements = ElementTree.fromstring(picture.getvalue()).iterfind(".//{*}text")
    return [(element.text or "").strip() for element in elements]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", DISPLAYS)
def test_every_display_shows_a_name_as_it_is_written(kind, name):
    figure, ax = plt.subplots()
    DISPLAYS[kind](name).plot(ax)
    shown = rendered(figure)
    assert name in [text.removesuffix(", training") for text in shown]


@pytest.mark.parametrize("parse_math", [True, False])
@pytest.mark.parametrize("kind", ["losses", "curves"])
def test_names_outlast_later_legends_on_the_same_axes(kind, parse_math):
    with plt.rc_context({"text.parse_math": parse_math}):
        figure, ax = plt.subplots()
        for name in NAMES:
            DISPLAYS[kind](name).plot(ax)
        before = rendered(figure)
        ax.legend(loc="lower left")
        for shown in before, rendered(figure):
            assert set(NAMES) <= {text.removesuffix(", training") for text in shown}


def test_a_users_own_curves_keep_matplotlibs_markup():
    figure, ax = plt.subplots()
    ax.plot(LINE, label=r"$\alpha$")
    ax.plot(LINE, label="_hidden")
    DISPLAYS["losses"]("model").plot(ax)
    assert len(ax.get_legend().get_texts()) == 2
    assert r"$\alpha$" not in rendered(figure)


def test_the_html_of_an_estimator_escapes_names_levels_and_labels():
    name = "<u>a</u>"
    X, y = halves()
    table = pd.DataFrame({name: X[:, 0], "kind": np.where(X[:, 1] > 0, name, "b")})
    model = classifier(max_iter=1, monotonic_cst={name: 1}, activation_init="relu")
    page = estimator_html_repr(model.fit(table, np.where(y, name, "b")))
    assert html.escape(name) in page
    assert "<u>" not in page

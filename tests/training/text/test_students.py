"""Small networks that read text: their budget, their fidelity and further training."""

import copy
import re
import warnings

import numpy as np
import pandas as pd
import polars
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import sknest
from tests.training.text.staff import (
    QUICK,
    assert_places_unseen_titles,
    fit,
    kinds,
    random_words,
    staff,
)


@pytest.fixture(scope="module")
def model():
    return fit(*staff())


def stored_text_weights(model):
    return sum(each.weight.size for each in model._store.ensemble.encoder.text.projections)


def test_n_parameters_counts_the_layer_for_text(model):
    in_members = sum(net.architecture.n_parameters for net in model.nets_)
    assert stored_text_weights(model) > 1000
    assert model.n_parameters_ == in_members + stored_text_weights(model)


@pytest.mark.parametrize("teacher", ["itself", "one of ours", "another"])
def test_a_student_reads_text_within_its_budget(teacher, model):
    X, y = staff()
    if teacher == "itself":
        student = fit(X, y, effort="fast", max_parameters=500)
    else:
        fitted = model if teacher == "one of ours" else make_pipeline(model)
        student = sknest.distill(fitted, X, max_parameters=500, max_queries=4000, random_state=0)
    assert 0 < stored_text_weights(student) < student.n_parameters_ <= 500
    assert_places_unseen_titles(student, tolerance=1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_student_with_smaller_text_keeps_its_teachers_classes_and_constraints(n_classes):
    X, y = staff(600)
    labels = pd.qcut(y, n_classes, labels=False)
    constraints = {"monotonic_cst": {"years": 1}} if n_classes == 2 else {}
    teacher = sknest.NestNetClassifier(**QUICK, **constraints).fit(X, labels)
    before = teacher.predict_proba(X)
    student = sknest.distill(teacher, X, max_parameters=1500, max_queries=6000, random_state=0)

    assert stored_text_weights(student) < student.n_parameters_ <= 1500
    new, _ = staff(seed=1)
    assert (student.predict(new) == teacher.predict(new)).mean() > 0.9
    assert_array_equal(teacher.predict_proba(X), before)
    if constraints:
        older = new.assign(years=new["years"] + 1)
        assert (student.predict_proba(older)[:, 1] >= student.predict_proba(new)[:, 1]).all()


def imitated(case):
    """Return a teacher that reads the titles, and its y, which is far from the unit scale."""
    X, pay = staff()
    pay = 1000 + 100 * pay
    if case == "two labels":
        labels = np.column_stack([pay > 1000, pay > 1200]).astype(int)
        return sknest.NestNetClassifier(**QUICK).fit(X, labels), labels
    if case in ("two classes", "another's two classes"):
        y = pay > 1150
        teacher = sknest.NestNetClassifier(**QUICK).fit(X, y)
    else:
        y = pay
        losses = {
            "poisson": {"loss": "poisson"},
            "quantiles": {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]},
        }
        teacher = fit(X, y, **losses.get(case, {}))
    return make_pipeline(teacher) if case.startswith("another") else teacher, y


@pytest.mark.parametrize(
    "case",
    ["poisson", "quantiles", "two classes", "two labels", "another's", "another's two classes"],
)
def test_a_distilled_student_trains_further_on_y(case):
    X, _ = staff()
    teacher, y = imitated(case)
    student = sknest.distill(teacher, X, max_parameters=800, max_queries=3000, random_state=0)
    before = student.score(X, y)
    student.set_params(max_parameters=None, warm_start=True, max_iter=3, learning_rate_init=1e-3)
    assert student.fit(X, y).score(X, y) > before - 0.05 > 0.6


@pytest.mark.filterwarnings("ignore:The small network follows its teacher poorly")
def test_fidelity_is_not_measured_on_scores_that_were_fitted_to_the_strings():
    rng = np.random.default_rng(0)
    X, new = (pd.DataFrame({"words": random_words(rng, 300)}) for _ in range(2))
    teacher = fit(X, rng.normal(size=300), text_features=[0])
    student = sknest.distill(teacher, X, max_parameters=1000, max_queries=3000, random_state=0)
    on_new_rows = student.score(new, teacher.predict(new))
    assert student.fidelity_["r2"] < max(on_new_rows, 0) + 0.25


@pytest.mark.parametrize("form", ["pandas", "polars", "dicts", "array", "one-hot"])
def test_a_teacher_gets_new_strings_if_it_takes_them(form):
    X, y = staff(150)
    X = X[["title", "years"]].set_axis(np.arange(150)[::-1] // 2)
    asked = []

    def as_frame(rows):
        frame = pd.DataFrame(rows.to_dicts() if form == "polars" else rows).set_axis(
            X.columns, axis=1
        )
        asked.extend(frame["title"])
        return frame

    reader = OneHotEncoder() if form == "one-hot" else TfidfVectorizer()
    columns = make_column_transformer((reader, ["title"] if form == "one-hot" else "title"))
    given = {
        "polars": polars.DataFrame(X.to_dict("list")),
        "dicts": X.to_dict("records"),
        "array": X.to_numpy(),
    }.get(form, X)
    teacher = make_pipeline(FunctionTransformer(as_frame), columns, Ridge(0.01)).fit(given, y)
    before = copy.deepcopy(given)
    asked.clear()
    student = sknest.distill(teacher, given, max_parameters=1000, max_queries=1000, random_state=0)

    assert kinds(student)[0] == "text"
    assert len(asked) <= 1000
    n_new = len(set(asked) - set(X["title"]))
    assert n_new == 1 if form == "one-hot" else n_new > 10
    assert as_frame(given).equals(as_frame(before))


def test_a_student_says_which_shape_it_continues_with():
    X, y = staff()
    student = fit(X, y, effort="fast", max_parameters=500)
    with pytest.raises(ValueError, match="the small network, whose n_estimators is 1; got 3"):
        student.set_params(max_parameters=None, warm_start=True).fit(X, y)
    assert student.set_params(n_estimators=1, effort="normal").fit(X, y).score(X, y) > 0.8


def test_the_budget_that_an_error_asks_for_has_room_for_text():
    X, y = staff()
    with pytest.raises(ValueError, match="max_parameters must be at least") as refusal:
        fit(X, y, max_parameters=1)
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    with warnings.catch_warnings(action="ignore"):  # So small a student may follow poorly.
        assert fit(X, y, effort="fast", max_parameters=least).n_parameters_ <= least

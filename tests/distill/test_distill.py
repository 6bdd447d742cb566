"""`sknest.distill`, with teachers of many kinds."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVR

import sknest
from sknest._distill import compress
from tests.distill.students import classifier, curves, r2, regressor, shops, used_columns


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setitem(compress._WORK_BY_EFFORT, "normal", 0.25)


def distill(teacher, X, max_parameters=500, **options):
    options = {"verbose": 0, "random_state": 0} | options
    return sknest.distill(teacher, X, max_parameters=max_parameters, **options)


class Formula:
    """A teacher that is no scikit-learn estimator, and keeps the tables that it is given."""

    def __init__(self, function):
        self.function = function
        self.tables = []

    def predict(self, X):
        self.tables.append(X)
        return self.function(X)


def test_the_student_is_an_ordinary_regressor_that_follows_on_new_rows():
    X, y = curves()
    teacher = SVR().fit(X, y)
    student = distill(teacher, X)
    new, _ = curves(seed=1)
    assert type(student) is sknest.NestNetRegressor
    assert student.n_parameters_ <= student.max_parameters == 500
    assert r2(student.predict(new), teacher.predict(new)) > 0.998
    assert student.fidelity_["r2"] > 0.995
    assert_array_equal(distill(teacher, X).predict(new), student.predict(new))
    with pytest.raises(ValueError, match=r"sknest\.distill"):
        student.predict_interval(new)


def test_fidelity_shows_a_student_that_cannot_follow():
    X, _ = curves(2000)
    with pytest.warns(UserWarning, match="follows its teacher poorly"):
        student = distill(Formula(lambda X: np.sin(1e4 * X[:, 0])), X)
    assert student.fidelity_["r2"] < 0.1


@pytest.mark.parametrize(
    "teacher",
    [LogisticRegression(), RandomForestClassifier(30, min_samples_leaf=5, random_state=0)],
    ids=["smooth", "with zeros"],
)
def test_a_classifier_keeps_its_labels_and_probabilities(teacher):
    X, y = curves()
    teacher.fit(X, np.array(["low", "mid", "high"], dtype=object)[np.digitize(y, [-0.5, 0.5])])
    student = distill(teacher, X)
    new, _ = curves(seed=1)
    assert_array_equal(student.classes_, teacher.classes_)
    assert np.abs(student.predict_proba(new) - teacher.predict_proba(new)).mean() < 0.05
    assert np.mean(student.predict(new) == teacher.predict(new)) > 0.9


def test_a_teacher_whose_classes_are_none_has_no_classes():
    X, _ = curves()
    teacher = Formula(lambda X: X[:, 0])
    teacher.classes_ = None
    assert isinstance(distill(teacher, X, max_queries=1000), sknest.NestNetRegressor)


def test_a_classifier_without_probabilities_is_followed_in_its_labels():
    X, y = curves()
    teacher = RidgeClassifier().fit(X, y > 0)
    new, _ = curves(seed=1)
    assert np.mean(distill(teacher, X).predict(new) == teacher.predict(new)) > 0.98


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier])
def test_a_multilabel_teacher(wrapper):
    X, y = curves()
    teacher = wrapper(LogisticRegression()).fit(X, np.column_stack([y > 0, X[:, 2] > 1]) * 1)
    new, _ = curves(seed=1)
    assert np.mean(distill(teacher, X).predict(new) == teacher.predict(new)) > 0.98


def test_another_threshold_draws_a_warning():
    X, y = curves()
    teacher = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(X, y > 0)
    with pytest.warns(UserWarning, match="FixedThresholdClassifier"):
        distill(teacher, X, max_queries=2000)


def test_several_targets_and_a_sparse_table():
    rng = np.random.default_rng(0)
    X = sparse.random(600, 12, density=0.3, random_state=0, format="csr")
    teacher = LinearRegression().fit(X, X @ rng.normal(size=(12, 2)))
    assert r2(distill(teacher, X).predict(X), teacher.predict(X)) > 0.995


def test_the_teacher_gets_tables_of_its_own_type_and_dtypes(frame):
    X, _ = shops(300)
    X = frame(X.astype({"town": "category", "staff": "int8", "size": "float32"}))
    teacher = Formula(lambda X: np.asarray(X["staff"], dtype=float) ** 2)
    student = distill(teacher, X)

    def schema(table):
        return list(table.dtypes.items()) if isinstance(table, pd.DataFrame) else table.schema

    assert all(type(table) is type(X) and schema(table) == schema(X) for table in teacher.tables)
    assert max(np.max(np.asarray(table["staff"])) for table in teacher.tables) > 5
    assert r2(student.predict(X), teacher.predict(X)) > 0.999


def test_a_pipeline_on_a_frame_with_strings_and_gaps():
    X, y = shops()
    X = X.drop(columns=["day", "useless_date"])
    encode = make_column_transformer(
        (OneHotEncoder(), ["town", "useless_word"]), remainder="passthrough"
    )
    teacher = make_pipeline(encode, HistGradientBoostingRegressor(max_iter=30)).fit(X, y)
    new = shops(seed=1)[0][X.columns]
    assert r2(distill(teacher, X).predict(new), teacher.predict(new)) > 0.98


def test_a_pipeline_on_dicts():
    X, y = shops()
    rows = X[["town", "staff"]].to_dict("records")
    teacher = make_pipeline(DictVectorizer(), LinearRegression()).fit(rows, y)
    assert r2(distill(teacher, rows).predict(rows), teacher.predict(rows)) > 0.999


@pytest.mark.parametrize("as_dicts", [False, True])
def test_a_teacher_may_overwrite_the_rows_that_it_is_given(as_dicts):
    X, _ = curves()
    keys = ["a", "b", "c"] if as_dicts else [0, 1, 2]

    def table():
        return pd.DataFrame(X, columns=keys).to_dict("records") if as_dicts else X.copy()

    def negate_in_place(rows):
        for row in rows:
            row[keys[0]] *= -1
        return np.array([row[keys[0]] for row in rows])

    given = table()
    student = distill(Formula(negate_in_place), given, max_queries=5000)
    assert r2(student.predict(table()), -X[:, 0]) > 0.999
    assert_array_equal(given, table())


def test_listed_codes_are_levels_and_the_teacher_sees_no_others():
    rng = np.random.default_rng(0)
    effects = dict(zip(range(0, 3000, 10), rng.normal(size=300), strict=True))
    X = rng.choice(list(effects), (3000, 1))
    teacher = Formula(lambda X: np.array([effects[code] for code in X[:, 0]]))
    student = distill(teacher, X, categorical_features=[0])
    assert r2(student.predict(X), teacher.predict(X)) > 0.99


@pytest.mark.parametrize("factor", [0, 0.01])
def test_a_row_counter_is_read_only_if_the_teacher_reads_it(factor):
    X = pd.DataFrame({"index": np.arange(400), "x": curves()[1]})
    teacher = Formula(lambda X: (factor * X["index"] + X["x"]).to_numpy())
    student = distill(teacher, X, 200)
    assert r2(student.predict(X), teacher.predict(X)) > 0.999
    assert used_columns(student) == (["index", "x"] if factor else ["x"])


def test_the_student_follows_a_line_beyond_the_rows():
    X, _ = curves()
    student = distill(Formula(lambda X: 2 * X[:, 0]), X)
    assert_allclose(student.predict([[3.5, 0, 0], [-3.5, 0, 0]]), [7, -7], atol=0.15)


def test_a_teacher_that_refuses_new_numbers_gives_a_student_that_levels_off():
    X = np.random.default_rng(0).integers(6, size=(300, 2))
    teacher = make_pipeline(OneHotEncoder(), LinearRegression()).fit(X, X[:, 0] ** 2 - X[:, 1])
    student = distill(teacher, X)
    assert r2(student.predict(X), teacher.predict(X)) > 0.999
    assert student.predict([[8, 0]]) == student.predict([[5, 0]])


def test_a_kind_of_row_that_occurs_once_is_learned():
    X = (np.random.default_rng(0).random((300, 8)) < 0.1) * 1.0
    X[:, :2] *= X[:, 1::-1] == 0
    X[0, :2] = 1  # The only row with both.
    teacher = Formula(lambda X: X[:, 2] + 3 * X[:, 0] * X[:, 1])
    assert_allclose(distill(teacher, X).predict(X), teacher.predict(X), atol=0.1)


def test_rows_that_the_teacher_cannot_predict_are_left_out():
    X, _ = curves()
    teacher = Formula(lambda X: np.where(X[:, 0] > 2, np.nan, X[:, 1]))
    assert r2(distill(teacher, X).predict(X), X[:, 1]) > 0.999
    X[7, 0] = 3
    with pytest.raises(ValueError, match="not for row 7 of X"):
        distill(teacher, X)


@pytest.mark.parametrize(("n_rows", "max_queries"), [(50, 100), (30_000, 3000), (25_000, 50_000)])
def test_the_queries_are_bounded_and_come_in_batches(n_rows, max_queries, monkeypatch):
    monkeypatch.setattr(compress, "_N_STEPS", 200)
    teacher = Formula(lambda X: X[:, 0])
    distill(teacher, curves(n_rows)[0], max_queries=max_queries)
    sizes = [len(table) for table in teacher.tables]
    assert sum(sizes) == max_queries
    assert max(sizes) <= 10_000


def test_progress_is_shown_unless_it_is_turned_off(capsys):
    X, _ = curves()
    sknest.distill(Formula(lambda X: X[:, 0]), X, max_parameters=100, max_queries=1000)
    assert "Asking the teacher: 100%" in capsys.readouterr().err
    distill(Formula(lambda X: X[:, 0]), X, max_queries=1000)
    assert capsys.readouterr() == ("", "")


def test_one_of_our_own_models_hands_on_its_loss_and_constraints():
    X, y = curves()
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    teacher = regressor(None, loss="quantile", quantile=(0.1, 0.9), monotonic_cst={"a": 1})
    before = teacher.fit(X, y).predict(X)
    student = distill(teacher, X)
    assert r2(student.predict(X), before) > 0.99
    assert student.feature_names_in_.tolist() == ["a", "b", "c"]
    assert (student.predict(X.assign(a=X["a"] + 0.05)) >= student.predict(X) - 1e-12).all()
    assert_array_equal(teacher.predict(X), before)


def test_a_student_can_teach_a_smaller_one():
    X, y = curves()
    teacher = classifier(500).fit(X, y > 0)
    assert np.mean(distill(teacher, X, 100).predict(X) == teacher.predict(X)) > 0.97


def test_it_leaves_global_state_and_the_table_alone():
    X, _ = curves()
    X.flags.writeable = False
    before = np.random.get_state()[1].copy(), list(warnings.filters)  # noqa: NPY002
    distill(Formula(lambda X: X[:, 0]), X, max_queries=1000, random_state=None)
    assert_array_equal(np.random.get_state()[1], before[0])  # noqa: NPY002
    assert warnings.filters == before[1]


@pytest.mark.parametrize(
    ("teacher", "options", "error", "message"),
    [
        (SVR(), {}, NotFittedError, "not fitted"),
        (sknest.NestNetRegressor(), {}, NotFittedError, "not fitted"),
        (SVR, {}, TypeError, "must be a fitted classifier or regressor"),
        (np.sin, {}, TypeError, "with a method predict"),
        (KMeans(), {}, TypeError, "got a clusterer"),
        (Formula(lambda X: X[:3, 0]), {}, ValueError, r"For 400 rows, got \(3,\)"),
        (Formula(lambda X: X[:, 0].astype(str)), {}, TypeError, "classes_"),
        (Formula(lambda X: X[:, 0]), {"max_parameters": 3}, ValueError, "at least 23 for"),
        (Formula(lambda X: X[:, 0]), {"max_parameters": None}, ValueError, "max_parameters must"),
        (Formula(lambda X: X[:, 0]), {"max_queries": 10}, ValueError, "max_queries must"),
    ],
)
def test_bad_arguments_are_refused(teacher, options, error, message):
    with pytest.raises(error, match=message):
        distill(teacher, curves()[0], **options)

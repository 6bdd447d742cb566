"""The public function `distill`."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sknest._distill.transfer.answers import is_classifying
from sknest._distill.transfer.raw_rows import RawRows
from sknest._estimators.base import NestNetEstimator
from sknest._estimators.classifier import NestNetClassifier
from sknest._estimators.regressor import NestNetRegressor
from sknest._training.members.store import MemberStore
from sknest._training.plan import RunOptions
from sknest._utils import rules

_MIN_QUERIES = 100
# What a student takes over from a teacher that is one of sknest's own estimators.
_INHERITED = (
    "height",
    "effort",
    "categorical_features",
    "text_features",
    "monotonic_cst",
    "scaling",
    "loss",
    "quantile",
    "power",
    "class_weight",
)


def distill(
    teacher: Any,
    X: Any,
    *,
    max_parameters: int,
    max_queries: int = 200_000,
    categorical_features: Any = "from_dtype",
    verbose: int = 1,
    random_state: int | np.random.RandomState | None = None,
) -> NestNetClassifier | NestNetRegressor:
    """Train one small NestNet, the student, to imitate a fitted classifier or regressor.

    The student learns from the teacher's predictions, so no targets are needed. The teacher
    predicts on the rows of X, and on synthetic rows that combine values from different rows of X.

    Parameters
    ----------
    teacher : estimator
        Any fitted classifier or regressor with scikit-learn's interface, including a Pipeline. For
        a classifier, the student imitates ``predict_proba``, or ``predict`` if there is none.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        Typical inputs of the teacher, such as its training rows.
    max_parameters : int
        The largest ``n_parameters_`` that the student may have.
    max_queries : int, default=200_000
        The largest number of rows for the teacher to predict, at least 100. Up to half are rows of
        X. They are passed in batches of at most 10,000. A small X uses fewer: about 30,000 if it
        has up to 2,000 rows.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns that the student treats as categorical, as in :class:`NestNetClassifier`. List
        any columns of integer codes.
    verbose : int, default=1
        0 prints nothing, and 1 shows progress bars.
    random_state : int, RandomState or None, default=None
        Seeds the synthetic rows and the training. Pass an integer for reproducible results.

    Returns
    -------
    student : NestNetClassifier or NestNetRegressor
        The fitted student, which takes the same X as the teacher. Its ``fidelity_`` says how
        closely it follows the teacher on rows that it was not trained on.

    See Also
    --------
    NestNetClassifier : With ``max_parameters``, trains a teacher and a student in one call.
    NestNetRegressor : The same for regression.
    to_c : Export the student as C code.

    Notes
    -----
    If the teacher is a :class:`NestNetClassifier` or a :class:`NestNetRegressor`, the student keeps
    its height, its loss, its monotonic constraints and its treatment of the columns. The argument
    ``categorical_features`` is then ignored.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.svm import SVR
    >>> from sknest import distill
    >>> X, y = make_friedman1(300, random_state=0)
    >>> student = distill(SVR().fit(X, y), X, max_parameters=1000, verbose=0, random_state=0)
    >>> student.n_parameters_ <= 1000 and student.fidelity_["r2"] > 0.99
    True
    """
    from sknest._distill import steps

    rules.check_arguments(
        max_parameters=(max_parameters, rules.COUNT),
        max_queries=(max_queries, rules.integer(_MIN_QUERIES)),
        verbose=(verbose, rules.VERBOSE),
    )
    _check_teacher(teacher)
    settings = {
        "max_parameters": max_parameters,
        "categorical_features": categorical_features,
        "random_state": random_state,
    }
    # A subclass may predict in its own way, so it is asked as any other estimator is.
    is_own = isinstance(teacher, NestNetEstimator) and not teacher._is_user_subclass()
    if is_own:
        settings |= {k: v for k, v in teacher.get_params().items() if k in _INHERITED}
    student_class = NestNetClassifier if is_classifying(teacher) else NestNetRegressor
    student = student_class(**settings)
    student._check_params()

    if is_own:
        table = teacher._fitted_table(X)
        student.n_features_in_ = teacher.n_features_in_
        student._import_column_names(teacher._export_column_names())
    else:
        table = student._read_table(X, reset=True)
    raw = RawRows(X, table)
    params = student._params_for(table.names)
    options = RunOptions("cpu", "auto", n_jobs=1, callbacks=[], verbose=bool(verbose))
    if is_own:
        model = steps.distill_ensemble(teacher._store.ensemble, raw, params, options, max_queries)
    else:
        model = steps.distill_estimator(teacher, raw, params, options, max_queries)
    student._set_fitted_attributes(MemberStore(model))
    return student


def _check_teacher(teacher: Any) -> None:
    if isinstance(teacher, type) or not hasattr(teacher, "predict"):
        raise TypeError(
            f"teacher must be a fitted classifier or regressor, with a method predict; got "
            f"{teacher!r:.100}."
        )
    if isinstance(teacher, NestNetEstimator):
        check_is_fitted(teacher)
    # Any other estimator says for itself, when it is asked to predict, that it is not fitted.
    if isinstance(teacher, BaseEstimator):
        kind = teacher.__sklearn_tags__().estimator_type
        if kind not in ("classifier", "regressor", None):
            raise TypeError(f"teacher must be a classifier or a regressor; got a {kind}.")

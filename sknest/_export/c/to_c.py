"""The public function that writes a C file."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from sknest._export.c.names import check_name
from sknest._export.c.program import write_program
from sknest._export.tracing import read_dtype
from sknest._model.estimator_interface import EnsembleEstimator
from sknest._utils.atomic_write import FilePath, write_atomically


def to_c(model: Any, path: FilePath, *, name: str = "predict", dtype: str = "float32") -> None:
    """Write a fitted classifier or regressor, with its preprocessing, as one C99 file.

    The file defines ``void name(const float *x, float *out)``, which predicts one row. ``x`` has
    an entry for each column of X, in order. ``out`` gets what ``predict_proba`` gives for a
    classifier, and ``predict`` for a regressor. If there are categorical columns,
    ``name_code(column, level)`` turns a level's string into the entry of ``x``. The code allocates
    nothing, and needs only ``math.h``. A comment at its head lists the inputs and the outputs. See
    :doc:`/c`.

    Parameters
    ----------
    model : NestNetClassifier or NestNetRegressor
        A fitted model, with at most 25 million weights.
    path : str or path-like
        The file to write or replace. If writing fails, an earlier file stays as it was.
    name : str, default="predict"
        The function's name, with which every other name in the file begins.
    dtype : {"float32", "float64"}, default="float32"
        Whether the code takes, computes and gives floats or doubles. A model that needs more
        digits than float32 has, such as one that reads times, is refused without ``"float64"``.

    Examples
    --------
    >>> import pathlib
    >>> import tempfile
    >>> import sknest
    >>> model = sknest.NestNetRegressor(n_estimators=1).fit([[0], [1]] * 30, [2.0, 5.0] * 30)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sknest.to_c(model, f"{folder}/price.c", name="price")
    ...     source = pathlib.Path(folder, "price.c").read_text(encoding="utf-8")
    >>> "void price(const float *x, float *out)" in source
    True
    """
    _check_model(model)
    check_name(name)
    float_type = read_dtype(dtype)
    source = write_program(model._current_ensemble(), model._column_names(), name, float_type)
    write_atomically(path, source.encode("utf-8"))


def _check_model(model: Any) -> None:
    kind = type(model).__name__
    if not isinstance(model, EnsembleEstimator):
        raise TypeError(
            f"to_c takes a NestNetClassifier or a NestNetRegressor, and then a path; got a {kind}. "
            "Of a search, export best_estimator_. Of a Pipeline, export the last step and compute "
            "the others yourself, or let sknest.distill make one NestNet of the whole. For an "
            "approximator, use sknest.save."
        )
    for method in "predict", "predict_proba", "predict_log_proba":
        owner = next((cls for cls in type(model).__mro__ if method in vars(cls)), None)
        if owner is not None and owner.__module__.partition(".")[0] != "sknest":
            raise TypeError(
                f"to_c cannot translate the {method} that {kind} defines for itself. Export a "
                "model of sknest's own class, and write the difference in C."
            )
    check_is_fitted(model)

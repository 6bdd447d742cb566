"""The public function that writes a C file."""

from collections.abc import Callable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from sknest._approximators.certified.estimator import CertifiedApproximator
from sknest._approximators.smooth.estimator import SmoothApproximator
from sknest._export.c.chebyshev import write_smooth_program
from sknest._export.c.names import check_name
from sknest._export.c.program import write_program
from sknest._export.c.spline_network import write_certified_program
from sknest._export.refusals import check_no_own_predict, unsupported_model
from sknest._export.tracing import FloatType, read_dtype
from sknest._model.estimator_interface import EnsembleEstimator
from sknest._utils.atomic_write import FilePath, write_atomically


def to_c(model: Any, path: FilePath, *, name: str = "predict", dtype: str = "float32") -> None:
    """Export a fitted model, with its preprocessing, as one C99 source file.

    The file defines ``void name(const float *x, float *out)``, which predicts one row. ``x`` has
    one entry for each column of X, in order. ``out`` receives the result of ``predict_proba`` for a
    classifier, and of ``predict`` otherwise.

    Parameters
    ----------
    model : NestNetClassifier, NestNetRegressor, CertifiedApproximator or SmoothApproximator
        A fitted model with at most 25 million weights.
    path : str or path-like
        The file to write. An existing file is replaced, or left unchanged if writing fails.
    name : str, default="predict"
        The name of the C function. Every other name in the file starts with it.
    dtype : {"float32", "float64"}, default="float32"
        Whether the code uses ``float`` or ``double`` for its inputs, arithmetic and outputs.
        ``"float32"`` is refused if the model needs more precision, as one with timestamps or with a
        small ``tol`` can.

    See Also
    --------
    to_onnx : Export a model for ONNX runtimes.
    distill : Make a model small before exporting it.
    save : Store a model for use in Python.

    Notes
    -----
    The code allocates no memory, and needs only ``math.h``. If the model has categorical columns,
    the file also defines ``name_code(column, level)``, which converts a level's string to the value
    for ``x``.

    A comment at the top of the file lists the inputs and the outputs. For an approximator, it also
    states the box, and an error bound that includes the rounding errors of the C code.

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
    write = _choose_writer(model)
    check_no_own_predict(model, "to_c")
    check_is_fitted(model)
    check_name(name)
    source = write(model, name, read_dtype(dtype))
    write_atomically(path, source.encode("utf-8"))


def _choose_writer(model: Any) -> Callable[[Any, str, FloatType], str]:
    """Return the function that gives the source for a model of this kind."""
    if isinstance(model, EnsembleEstimator):
        return _write_nestnet
    if isinstance(model, SmoothApproximator):
        return write_smooth_program
    if isinstance(model, CertifiedApproximator):
        return write_certified_program
    raise unsupported_model(
        model,
        "to_c",
        "Of a Pipeline, export the last step and compute the others yourself, or let "
        "sknest.distill make one NestNet of the whole.",
    )


def _write_nestnet(model: EnsembleEstimator, name: str, float_type: FloatType) -> str:
    return write_program(model._current_ensemble(), model._column_names(), name, float_type)

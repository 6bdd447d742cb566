"""The public function that writes an ONNX file."""

import importlib.util
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

import sknest
from sknest._approximators.certified.estimator import CertifiedApproximator
from sknest._approximators.smooth.estimator import SmoothApproximator
from sknest._export.refusals import check_no_own_predict, unsupported_model
from sknest._export.tracing import FloatType, read_dtype
from sknest._model.estimator_interface import EnsembleEstimator
from sknest._utils.atomic_write import FilePath, write_atomically

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(
    model: Any, path: FilePath, *, missing_string: str = "", dtype: str = "float64"
) -> None:
    """Export a fitted model, with its preprocessing, as an ONNX file.

    It needs the ``onnx`` package.

    Parameters
    ----------
    model : NestNetClassifier, NestNetRegressor, CertifiedApproximator or SmoothApproximator
        A fitted model with at most 250 million weights.
    path : str or path-like
        The file to write. An existing file is replaced, or left unchanged if writing fails.
    missing_string : str, default=""
        The string that marks a missing value in a column of strings, because ONNX has no null. A
        missing number is NaN.
    dtype : {"float64", "float32"}, default="float64"
        The type of the graph's inputs, arithmetic and outputs. ``"float32"`` is refused if the
        model needs more precision, as one with timestamps or with a small ``tol`` can.

    See Also
    --------
    to_c : Export a model as C code.
    save : Store a model for use in Python.

    Notes
    -----
    The graph takes any number of rows. If the model uses every column and all are numeric, the only
    input is the matrix ``X``. Otherwise each column that it uses is a separate input, of strings or
    of floats. A classifier's outputs are ``label`` and ``probabilities``, and a regressor's output
    is ``prediction``.

    An approximator always takes ``X``. Its ``doc_string`` states the box, and an error bound that
    includes the rounding errors of the graph.

    To export a Pipeline that ends in a NestNet, use skl2onnx.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import onnxruntime
    >>> import sknest
    >>> model = sknest.NestNetClassifier(random_state=0).fit([[0], [1]] * 30, ["no", "yes"] * 30)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sknest.to_onnx(model, f"{folder}/model.onnx")
    ...     session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    >>> session.run(["label"], {"X": np.array([[1.0], [0.0]])})[0].tolist()
    ['yes', 'no']
    """
    _check_kind(model)
    if not isinstance(missing_string, str):
        raise TypeError(f"missing_string must be a string; got {missing_string!r}.")
    float_type = read_dtype(dtype)
    check_is_fitted(model)
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package. Run: pip install onnx")
    write_atomically(path, _build_model(model, missing_string, float_type).SerializeToString())


def _check_kind(model: Any) -> None:
    if not isinstance(model, EnsembleEstimator | CertifiedApproximator | SmoothApproximator):
        raise unsupported_model(
            model, "to_onnx", "A Pipeline that holds a NestNet converts with skl2onnx."
        )
    check_no_own_predict(model, "to_onnx")


def _build_model(model: Any, missing_string: str, float_type: FloatType) -> "ModelProto":
    # These modules import onnx, which is optional.
    from sknest._export.onnx.chebyshev import build_smooth_model
    from sknest._export.onnx.spline_network import build_certified_model
    from sknest._export.onnx.trace import trace

    if isinstance(model, CertifiedApproximator):
        return build_certified_model(model, float_type)
    if isinstance(model, SmoothApproximator):
        return build_smooth_model(model, float_type)
    ensemble = model._current_ensemble()
    graph = trace(ensemble, model._column_names(), missing_string, float_type=float_type)
    return graph.model(type(model).__name__, sknest.__version__)

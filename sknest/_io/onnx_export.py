"""Export a trained estimator, from the raw columns to its predictions, as one ONNX graph."""

import importlib.util
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sknest._estimators.ensemble import Ensemble
from sknest._estimators.targets import Classes, Values
from sknest._estimators.trained import NestNetEstimator
from sknest._io.files import FilePath, write_atomically

if TYPE_CHECKING:
    from sknest._io.onnx_graph import Graph

_MAX_NUMBERS = 250_000_000  # In float64, with room to spare under protobuf's limit of 2 GiB.
_MAX_MAPS = 50_000


def to_onnx(model: NestNetEstimator, path: FilePath, *, missing_string: str = "") -> None:
    """Write a fitted classifier or regressor, with its preprocessing, as an ONNX file.

    The graph computes in float64, for any number of rows. If every column is used and holds
    numbers, its one input is the matrix ``X``. Otherwise each column in use is an input of its
    own, of strings or of float64. The outputs are ``label`` and ``probabilities``, or
    ``prediction``. See :doc:`/onnx`.

    Parameters
    ----------
    model : NestNetClassifier or NestNetRegressor
        A fitted model, with at most 250 million weights.
    path : str or path-like
        The file to write or replace. If writing fails, an earlier file stays as it was.
    missing_string : str, default=""
        What stands for a missing value in a column of strings, as ONNX has no null. A missing
        number is NaN.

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
    if not isinstance(model, NestNetEstimator):
        raise TypeError(
            f"to_onnx takes a NestNetClassifier or a NestNetRegressor, and then a path; got a "
            f"{type(model).__name__}. Export the best_estimator_ of a search, and use sknest.save "
            "for an approximator, whose weights do not fit in floats."
        )
    if not isinstance(missing_string, str):
        raise TypeError(f"missing_string must be a string; got {missing_string!r}.")
    check_is_fitted(model)
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package. Run: pip install onnx")
    from sknest._io.onnx_graph import Graph
    from sknest._io.onnx_member import member_outputs
    from sknest._io.onnx_table import encode_table

    ensemble = model._ensemble
    _check_size(ensemble)
    graph = Graph(reserved={"label", "probabilities", "prediction"})
    encoded = encode_table(graph, ensemble.encoder, model._column_names(), missing_string)
    each = [member_outputs(graph, net.module_, *encoded) for net in ensemble.nets]
    outputs = graph("Div", graph("Sum", *each), float(len(each)))
    if isinstance(ensemble.targets, Classes):
        _decode_classes(graph, ensemble.targets, outputs)
    else:
        _decode_values(graph, ensemble.targets, outputs)
    write_atomically(path, graph.model(type(model).__name__).SerializeToString())


def _check_size(ensemble: Ensemble) -> None:
    a, n_members = ensemble.architecture, len(ensemble.nets)
    n_numbers = n_members * sum(t.numel() for t in ensemble.nets[0].module_.state_dict().values())
    # ONNX has no recursion, so a sub-network is written out at each layer that it activates.
    depth = len(a.activation_layer_sizes)
    per_layer = 1 + (depth + 1) * sum(depth**level for level in range(a.height - 1))
    n_maps = n_members * (1 + per_layer * len(a.hidden_layer_sizes))
    if n_numbers > _MAX_NUMBERS or n_maps > _MAX_MAPS:
        raise ValueError(
            f"An ONNX file may hold {_MAX_NUMBERS:,} weights and {_MAX_MAPS:,} affine maps, but "
            f"this model needs {n_numbers:,} and {n_maps:,}. Lower n_estimators, the widths or "
            "the height, or use sknest.save."
        )


def _decode_classes(graph: "Graph", targets: Classes, outputs: str) -> None:
    link, n_classes = "Softmax" if targets.loss == "softmax" else "Sigmoid", len(targets.classes)
    probabilities = graph(link, outputs)
    if targets.loss == "softmax":
        labels = targets.classes
        if labels.dtype.kind not in "biuf":
            labels = np.array([str(label) for label in labels], dtype=object)
        best = graph("ArgMax", probabilities, axis=1, keepdims=0)
        graph.output("label", graph("Gather", labels, best), labels.dtype)
    else:
        indicators = graph("CastLike", graph("Greater", probabilities, 0.5), 0)
        graph.output("label", indicators, np.int64, n_classes)
    graph.output("probabilities", probabilities, np.float64, n_classes)


def _decode_values(graph: "Graph", targets: Values, outputs: str) -> None:
    if targets.loss == "poisson":
        outputs = graph("Exp", outputs)
    mean = graph("Reshape", outputs, [-1, *targets.centre.shape])
    prediction = graph("Sum", graph("Mul", mean, targets.spread), targets.centre)
    graph.output("prediction", prediction, np.float64, *targets.centre.shape)

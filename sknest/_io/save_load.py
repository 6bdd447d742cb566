"""The public functions that write an estimator to a file, and read one back."""

import json
import os
import warnings
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import sknest
from sknest._io import codec, model_file
from sknest._io.state import PUBLIC_ESTIMATORS
from sknest._migrations import State
from sknest._utils.atomic_write import FilePath
from sknest.exact._bounds import as_builtins

# What JSON of the wrong shape can raise on its way into an estimator.
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RuntimeError)


def save(model: BaseEstimator, path: FilePath) -> None:
    """Write a fitted estimator to a file that this and all later releases can load.

    The file is in the safetensors format. Unlike a pickle, it contains no code.

    Parameters
    ----------
    model : estimator
        A fitted instance of one of sknest's five estimators. Use pickle for a subclass or a
        Pipeline.
    path : str or path-like
        The file to write, usually ending in ``.safetensors``. An existing file is replaced, or left
        unchanged if writing fails.

    Warns
    -----
    UserWarning
        For each parameter that cannot be stored, such as a callback. The loaded model has that
        parameter's default, and makes the same predictions.

    See Also
    --------
    load : Read the file back.
    to_onnx : Export a model for ONNX runtimes.
    to_c : Export a model as C code.

    Notes
    -----
    The file does not contain the training table. It does contain what prediction needs, which can
    include column names, category levels, quantiles, and mean targets by level. A surrogate's error
    bars can reveal its training points, and an approximator stores values of its target.

    Examples
    --------
    >>> import tempfile
    >>> import sknest
    >>> model = sknest.ConstructiveApproximator(n=4, bounds=[(0, 1)]).fit_function(abs)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sknest.save(model, f"{folder}/model.safetensors")
    ...     sknest.load(f"{folder}/model.safetensors")
    ConstructiveApproximator(bounds=[(0, 1)], n=4)
    """
    name = type(model).__name__
    if name not in PUBLIC_ESTIMATORS or type(model) is not getattr(sknest, name):
        raise TypeError(
            f"save takes one of {', '.join(PUBLIC_ESTIMATORS)}, and then a path; got a {name}. "
            "Pickle a subclass or a pipeline, and save the best_estimator_ of a search."
        )
    check_is_fitted(model)
    state = model.__getstate__()
    version = state.pop("format_version")
    for attribute in state.pop("attributes"):
        if not attribute.startswith("_"):
            message = f"The attribute {attribute!r} is not saved. A pickle would keep it."
            warnings.warn(message, stacklevel=2)
    state["params"] = _storable_params(state["params"])
    description = {
        "format_version": str(version),
        "sknest_version": sknest.__version__,
        "estimator": name,
    }
    model_file.write(path, description, state)


def _storable_params(params: State) -> State:
    """Return the parameters that a model file can hold, and warn of each of the others."""
    storable = {}
    for name, value in params.items():
        # A Series or a data frame would be stored as an array, and lose its labels.
        if name in ("lipschitz", "monotonic_cst") and hasattr(value, "items"):
            value = dict(value.items())
        elif name == "bounds":
            value = as_builtins(value)
        try:
            codec.encode(value, name, {})
        except TypeError as error:
            warnings.warn(
                f"The parameter {name!r} is not saved: {error}. Predictions do not need it; to "
                "fit the loaded model with it, give it again with set_params.",
                stacklevel=3,
            )
        else:
            storable[name] = value
    return storable


def load(path: FilePath, device: Any = None) -> Any:
    """Read an estimator that :func:`save` wrote, in this release or an earlier one.

    Loading never runs code from the file.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    device : str or torch.device, default=None
        The device on which to put and to continue training a classifier or regressor, as for
        :meth:`NestNetClassifier.to`. With None, the model is loaded on the CPU, and further
        training follows its saved ``device`` parameter. The approximators run only on the CPU.

    Returns
    -------
    model : estimator
        The fitted estimator, which makes the same predictions as the saved one. A classifier or
        regressor can also be trained further, as the saved one could.

    Raises
    ------
    ValueError
        If the file is not a model file, is damaged, or has the format of a later release.

    See Also
    --------
    save : Write the file.

    Examples
    --------
    >>> import tempfile
    >>> import sknest
    >>> model = sknest.NestNetClassifier(random_state=0).fit([[0], [1]] * 30, ["no", "yes"] * 30)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sknest.save(model, f"{folder}/model.safetensors")
    ...     sknest.load(f"{folder}/model.safetensors").predict([[1]]).tolist()
    ['yes']
    """
    path = os.fspath(path)
    metadata, tensors = model_file.read(path)
    name = metadata.get("estimator")
    if name not in PUBLIC_ESTIMATORS:
        raise ValueError(
            f"{path!r} holds a {name!r:.60}, which this release does not have. "
            "Upgrade sknest to open it."
        )
    model = getattr(sknest, name)()
    try:
        state = codec.decode(json.loads(metadata["state"]), tensors)
        state |= {"format_version": int(metadata["format_version"]), "attributes": {}}
        model.__setstate__(state)
        check_is_fitted(model)
    except _MALFORMED as error:
        raise model_file.damaged_file_error(path, f"{type(error).__name__}: {error}") from error

    if device is None:
        return model
    if hasattr(model, "to"):
        return model.to(device)
    if str(device) not in ("cpu", "auto"):
        raise ValueError(f"A {name} runs on the CPU only; got device={device!r}. Leave it out.")
    return model

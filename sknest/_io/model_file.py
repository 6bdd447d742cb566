"""The model file: an estimator's versioned state in one safetensors file."""

import hashlib
import json
import os
import warnings
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import sknest
from sknest._estimators.state import PUBLIC_ESTIMATORS, State, check_version
from sknest._io import codec
from sknest._io.files import FilePath, write_atomically

_MAX_HEADER = 100_000_000  # The bytes of JSON that safetensors will read.
# What JSON of the wrong shape can raise on its way into an estimator.
_MALFORMED = ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RuntimeError


def save(model: BaseEstimator, path: FilePath) -> None:
    """Write a fitted estimator to a file that every later release opens.

    The file holds no code and no training rows; :doc:`/model_files` describes it. If writing
    fails, a file that was already at ``path`` stays as it was.

    Parameters
    ----------
    model : estimator
        A fitted instance of one of sknest's four estimators.
    path : str or path-like
        The file to write or replace. The usual ending is ``.safetensors``.

    Warns
    -----
    UserWarning
        For each parameter that cannot be stored, such as a callback. It loads as its default.

    See Also
    --------
    load : Read the file back.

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
    state["params"] = _storable(state["params"])

    tensors: codec.Tensors = {}
    tree = {key: codec.encode(value, key, tensors) for key, value in state.items()}
    metadata = {
        "format": "sknest",
        "format_version": str(version),
        "sknest_version": sknest.__version__,
        "estimator": name,
        "state": json.dumps(tree, allow_nan=False, separators=(",", ":")),
    }
    if (size := len(json.dumps(metadata)) + 200 * len(tensors)) > _MAX_HEADER:
        raise ValueError(
            f"A model file holds {_MAX_HEADER:,} bytes of labels, categories and history, and "
            f"this model needs about {size:,}. Pickle it instead."
        )
    metadata["sha256"] = checksum(metadata, tensors)
    write_atomically(path, safetensors.numpy.save(tensors, metadata))


def _storable(params: State) -> State:
    kept = {}
    for name, value in params.items():
        try:
            codec.encode(value, name, {})
        except TypeError as error:
            warnings.warn(
                f"The parameter {name!r} is not saved: {error}. Predictions do not need it; to "
                "fit the loaded model with it, give it again with set_params.",
                stacklevel=3,
            )
        else:
            kept[name] = value
    return kept


def checksum(metadata: dict[str, str], tensors: codec.Tensors) -> str:
    """Hash every other entry of the metadata, and then every tensor, each in order of name."""
    digest = hashlib.sha256()
    for key in sorted(metadata.keys() - {"sha256"}):
        digest.update(f"{key}\0{metadata[key]}\0".encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name}\0{array.dtype.name}\0{','.join(map(str, array.shape))}\0".encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def load(path: FilePath, device: Any = "cpu") -> Any:
    """Read an estimator that :func:`save` wrote, in this release or an earlier one.

    Nothing that the file names is imported or run.

    Parameters
    ----------
    path : str or path-like
        The model file.
    device : str or torch.device, default="cpu"
        Where to put a trained model, as for :meth:`NestNetClassifier.to`. Its ``device``
        parameter stays as it was saved. The approximators run on the CPU only.

    Returns
    -------
    estimator
        It predicts as the saved one did, and a trained one can go on with ``partial_fit``.

    Raises
    ------
    ValueError
        If the file is not a model file, is damaged, or is in a later format.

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
    metadata, tensors = _read(os.fspath(path))
    if (name := metadata.get("estimator")) not in PUBLIC_ESTIMATORS:
        raise ValueError(
            f"{os.fspath(path)!r} holds a {name!r:.60}, which this release does not have. "
            "Upgrade sknest to open it."
        )
    model = getattr(sknest, name)()
    try:
        state = codec.decode(json.loads(metadata["state"]), tensors)
        state |= {"format_version": int(metadata["format_version"]), "attributes": {}}
        model.__setstate__(state)
        check_is_fitted(model)
    except _MALFORMED as error:
        raise _damaged(os.fspath(path), f"{type(error).__name__}: {error}") from error
    if hasattr(model, "to"):
        return model.to(device)
    if str(device) not in ("cpu", "auto"):
        raise ValueError(f"A {name} runs on the CPU only; got device={device!r}. Leave it out.")
    return model


def _read(path: str) -> tuple[dict[str, str], codec.Tensors]:
    """Return the contents of a whole and unaltered model file, in a format that is known."""
    with open(path, "rb"):  # For the usual errors about a path.
        pass
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "sknest":
                raise ValueError(
                    f"{path!r} is a safetensors file, but not an sknest model file. "
                    "load opens only what sknest.save wrote."
                )
            version = metadata.get("format_version", "")
            check_version(int(version) if version.isdecimal() and len(version) < 10 else version)
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # Or a dtype's.
        raise ValueError(
            f"{path!r} is not an sknest model file, or is truncated or damaged ({error}). load "
            "opens only what sknest.save wrote; open a pickle with pickle.load."
        ) from None
    if metadata.get("sha256") != checksum(metadata, tensors):
        raise _damaged(path, "its contents do not match their checksum")
    return metadata, tensors


def _damaged(path: str, reason: str) -> ValueError:
    return ValueError(
        f"{path!r} is damaged or was altered ({reason:.300}). Restore it, or save the model again."
    )

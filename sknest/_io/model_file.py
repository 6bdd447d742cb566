"""The model file: an estimator's versioned state in one safetensors file."""

import hashlib
import json

import numpy as np
import safetensors
import safetensors.numpy

from sknest._io import codec
from sknest._migrations import State, check_version
from sknest._utils.atomic_write import FilePath, write_atomically

_MAX_HEADER = 100_000_000  # The bytes of JSON that safetensors will read.


def write(path: FilePath, about: dict[str, str], state: State) -> None:
    tensors: codec.Tensors = {}
    tree = {key: codec.encode(value, key, tensors) for key, value in state.items()}
    text = json.dumps(tree, allow_nan=False, separators=(",", ":"))
    metadata = {"format": "sknest", **about, "state": text}
    if (size := len(json.dumps(metadata)) + 200 * len(tensors)) > _MAX_HEADER:
        raise ValueError(
            f"A model file holds {_MAX_HEADER:,} bytes of labels, categories and history, and "
            f"this model needs about {size:,}. Pickle it instead."
        )
    metadata["sha256"] = checksum(metadata, tensors)
    write_atomically(path, safetensors.numpy.save(tensors, metadata))


def checksum(metadata: dict[str, str], tensors: codec.Tensors) -> str:
    """Hash every other entry of the metadata, and then every tensor, each in order of name."""
    digest = hashlib.sha256()
    for key in sorted(metadata.keys() - {"sha256"}):
        digest.update(f"{key}\0{metadata[key]}\0".encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name}\0{array.dtype.name}\0{','.join(map(str, array.shape))}\0".encode())
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def read(path: str) -> tuple[dict[str, str], codec.Tensors]:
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
        raise damaged(path, "its contents do not match their checksum")
    return metadata, tensors


def damaged(path: str, reason: str) -> ValueError:
    return ValueError(
        f"{path!r} is damaged or was altered ({reason:.300}). Restore it, or save the model again."
    )

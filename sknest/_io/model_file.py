"""The model file: an estimator's versioned state in one safetensors file."""

import hashlib
import json

import numpy as np
import safetensors
import safetensors.numpy

from sknest._io import codec
from sknest._migrations import State, check_version
from sknest._utils.atomic_write import FilePath, write_atomically

_MAX_HEADER_BYTES = 100_000_000  # The most JSON that safetensors will read.
_HEADER_BYTES_PER_TENSOR = 200  # For its name, dtype, shape and offsets.


def write(path: FilePath, description: dict[str, str], state: State) -> None:
    """Write a state, with the entries of ``description`` as the rest of the file's metadata."""
    tensors: codec.Tensors = {}
    encoded = {key: codec.encode(value, key, tensors) for key, value in state.items()}
    text = json.dumps(encoded, allow_nan=False, separators=(",", ":"))
    metadata = {"format": "sknest", **description, "state": text}

    header_bytes = len(json.dumps(metadata)) + _HEADER_BYTES_PER_TENSOR * len(tensors)
    if header_bytes > _MAX_HEADER_BYTES:
        raise ValueError(
            f"A model file holds {_MAX_HEADER_BYTES:,} bytes of labels, categories and history, "
            f"and this model needs about {header_bytes:,}. Pickle it instead."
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
    """Return the metadata and the tensors of a model file.

    Raise ValueError if it is another kind of file, is damaged, or is in a later format.
    """
    with open(path, "rb"):  # This raises Python's usual errors for a bad path.
        pass
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    # A tensor of a dtype that NumPy lacks raises one of the last two.
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path!r} is not an sknest model file, or is truncated or damaged ({error}). load "
            "opens only what sknest.save wrote; open a pickle with pickle.load."
        ) from None
    if metadata.get("sha256") != checksum(metadata, tensors):
        raise damaged_file_error(path, "its contents do not match their checksum")
    return metadata, tensors


def _check_format(path: str, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "sknest":
        raise ValueError(
            f"{path!r} is a safetensors file, but not an sknest model file. "
            "load opens only what sknest.save wrote."
        )
    version = metadata.get("format_version", "")
    is_number = version.isdecimal() and len(version) < 10
    check_version(int(version) if is_number else version)


def damaged_file_error(path: str, reason: str) -> ValueError:
    return ValueError(
        f"{path!r} is damaged or was altered ({reason:.300}). Restore it, or save the model again."
    )

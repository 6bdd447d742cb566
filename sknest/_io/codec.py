"""Split a value into strict JSON and named tensors, and join them again with the types intact.

What JSON lacks is written as an object with one key, a tag that starts with ``$``.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

Tensors = dict[str, np.ndarray]

_RAW_KINDS = "biufcSUmM"  # Arrays of these hold no pointers, so their bytes are their value.
_TWISTER_WORDS = 624  # The length of the state of NumPy's Mersenne Twister.


def encode(value: Any, name: str, tensors: Tensors) -> Any:
    """Return the JSON part of a value, and add its arrays to ``tensors``.

    ``name`` is the value's path in the state, from which its tensors take their names. Raise
    TypeError for a value that a model file cannot hold.
    """
    if isinstance(value, np.generic):  # This comes first, since some are floats or strings too.
        return {"$scalar": _encode_array(np.asarray(value), name, tensors)}
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, list):
        return _encode_items(value, name, tensors)
    if isinstance(value, dict):
        return _encode_dict(value, name, tensors)
    if isinstance(value, tuple):
        return {"$tuple": _encode_items(value, name, tensors)}
    if isinstance(value, set):
        return {"$set": _encode_items(value, name, tensors)}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, range):
        return {"$range": [value.start, value.stop, value.step]}
    if isinstance(value, Fraction):
        return {"$fraction": [value.numerator, value.denominator]}
    if _is_mersenne_twister(value):
        return {"$random_state": _encode_items(value.get_state()[1:], name, tensors)}
    if hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), name, tensors)
    raise TypeError(f"a model file cannot hold a {type(value).__name__}")


def _is_mersenne_twister(value: Any) -> bool:
    if not isinstance(value, np.random.RandomState):
        return False
    return value.get_state(legacy=False)["bit_generator"] == "MT19937"


def _encode_items(items: Iterable[Any], name: str, tensors: Tensors) -> list[Any]:
    return [encode(item, f"{name}/{i}", tensors) for i, item in enumerate(items)]


def _encode_dict(value: dict[Any, Any], name: str, tensors: Tensors) -> dict[str, Any]:
    if all(type(key) is str and not key.startswith("$") for key in value):
        return {key: encode(item, f"{name}/{key}", tensors) for key, item in value.items()}
    pairs = [[key, item] for key, item in value.items()]
    return {"$dict": _encode_items(pairs, name, tensors)}


def _encode_array(array: np.ndarray, name: str, tensors: Tensors) -> dict[str, Any]:
    if array.dtype.kind in "OT":  # Objects, and strings of variable width.
        items = encode(array.ravel().tolist(), name, tensors)
        return {"$objects": {"shape": list(array.shape), "items": items}}
    if array.dtype.kind not in _RAW_KINDS:
        raise TypeError(f"a model file cannot hold an array of {array.dtype}")
    suits_safetensors = array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8
    if suits_safetensors:
        while name in tensors:
            name += "'"
        tensors[name] = np.asarray(array, order="C")
        return {"$tensor": name}
    content = _encode_array(np.frombuffer(array.tobytes(), np.uint8), name, tensors)
    return {"$array": {"dtype": array.dtype.str, "shape": list(array.shape), "bytes": content}}


def decode(node: Any, tensors: Tensors) -> Any:
    """Undo `encode`.

    Each tensor is removed from ``tensors`` as it is read. So a small file cannot expand into a
    large value by naming one tensor many times.
    """
    if isinstance(node, list):
        return [decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    fields = {key: decode(item, tensors) for key, item in node.items()}
    if not any(key.startswith("$") for key in fields):
        return fields
    ((tag, content),) = fields.items()
    return _decode_tagged(tag, content, tensors)


def _decode_tagged(tag: str, content: Any, tensors: Tensors) -> Any:
    match tag, content:
        case "$tensor", str(name) if name in tensors:
            return tensors.pop(name)
        case "$scalar", np.ndarray(ndim=0):
            return content[()]
        case "$float", "nan" | "inf" | "-inf":
            return float(content)
        case "$tuple", list(items):
            return tuple(items)
        case "$set", list(items):
            return set(items)
        case "$dict", list(pairs):
            return dict(pairs)
        case "$bytes", str(digits):
            return bytes.fromhex(digits)
        case "$range", [int(start), int(stop), int(step)]:
            return range(start, stop, step)
        case "$fraction", [int(numerator), int(denominator)] if denominator:
            return Fraction(numerator, denominator)
        case "$objects", {"shape": shape, "items": list(items)}:
            return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)
        case "$array", {"dtype": str(dtype), "shape": shape, "bytes": np.ndarray() as raw}:
            if np.dtype(dtype).kind in _RAW_KINDS:
                return np.frombuffer(raw, dtype).reshape(shape).copy()
        case "$random_state", [words, int(position), has_normal, normal]:
            # NumPy does not check the position, and would read memory at it.
            if 0 <= position <= _TWISTER_WORDS:
                generator = np.random.RandomState(0)
                generator.set_state(("MT19937", words, position, has_normal, normal))
                return generator
    raise ValueError(f"the entry {tag!r:.40} is unknown or malformed")

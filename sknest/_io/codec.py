"""Split a value into strict JSON and named tensors, and join them again with the types intact.

What JSON lacks is written as an object with one key, a tag that starts with ``$``.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

Tensors = dict[str, np.ndarray]

_RAW_KINDS = "biufcSUmM"  # Arrays of these hold no pointers, so their bytes are their value.
_COLLECTIONS: dict[str, Any] = {"$tuple": tuple, "$set": set}
_TWISTER_WORDS = 624


def encode(value: Any, name: str, tensors: Tensors) -> Any:
    """Return the JSON part, and add the arrays to ``tensors``. Raise TypeError if there is none."""

    def each(items: Any) -> list[Any]:
        return [encode(item, f"{name}/{i}", tensors) for i, item in enumerate(items)]

    if isinstance(value, np.generic):
        return {"$scalar": _encode_array(np.asarray(value), name, tensors)}
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, dict):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode(item, f"{name}/{key}", tensors) for key, item in value.items()}
        return {"$dict": each(map(list, value.items()))}
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return {tag: each(value)}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, range):
        return {"$range": [value.start, value.stop, value.step]}
    if isinstance(value, Fraction):
        return {"$fraction": [value.numerator, value.denominator]}
    if isinstance(value, np.random.RandomState):
        if value.get_state(legacy=False)["bit_generator"] == "MT19937":
            return {"$random_state": each(list(value.get_state())[1:])}
    elif hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), name, tensors)
    raise TypeError(f"a model file cannot hold a {type(value).__name__}")


def _encode_array(array: np.ndarray, name: str, tensors: Tensors) -> Any:
    if array.dtype.kind in "OT":
        items = encode(array.ravel().tolist(), name, tensors)
        return {"$objects": {"shape": list(array.shape), "items": items}}
    if array.dtype.kind not in _RAW_KINDS:
        raise TypeError(f"a model file cannot hold an array of {array.dtype}")
    if array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8:
        while name in tensors:
            name += "'"
        tensors[name] = np.asarray(array, order="C")
        return {"$tensor": name}
    content = _encode_array(np.frombuffer(array.tobytes(), np.uint8), name, tensors)
    return {"$array": {"dtype": array.dtype.str, "shape": list(array.shape), "bytes": content}}


def decode(node: Any, tensors: Tensors) -> Any:
    """Undo `encode`. A tensor is used up when read, so the result is no larger than its source."""
    if isinstance(node, list):
        return [decode(item, tensors) for item in node]
    if not isinstance(node, dict):
        return node
    fields = {key: decode(item, tensors) for key, item in node.items()}
    if not any(key.startswith("$") for key in fields):
        return fields
    ((tag, content),) = fields.items()
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](content)
    match tag, content:
        case "$tensor", str(name) if name in tensors:
            return tensors.pop(name)
        case "$scalar", np.ndarray(ndim=0):
            return content[()]
        case "$float", "nan" | "inf" | "-inf":
            return float(content)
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
        # NumPy does not check the position, and would read memory at it.
        case "$random_state", [words, int(at), has_normal, normal] if 0 <= at <= _TWISTER_WORDS:
            generator = np.random.RandomState(0)
            generator.set_state(("MT19937", words, at, has_normal, normal))
            return generator
    raise ValueError(f"the entry {tag!r:.40} is unknown or malformed")

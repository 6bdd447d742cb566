"""Cover a box with tiles on which a formula is defined and finite, or find where it is not."""

import numpy as np

from sknest._formula.enclosure import FormulaEncloser
from sknest._formula.graph import NotTraceableError

_BATCH_TILES = 256
_MAX_TILES = 2**18
_LEAST_SHARE = 2.0**-44  # Of a side of the box. A tile is not cut finer.
_NAMES = {
    "divide": "a division",
    "power": "a power",
    "constant": "a constant",
    "norm": "a norm",
    "log": "a logarithm or a variable exponent",
}


def halve(low: np.ndarray, high: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each tile across its axis. All first halves come first, and both include the cut."""
    rows = np.arange(len(low))
    middle = low[rows, axes] / 2 + high[rows, axes] / 2
    low, high = np.vstack([low, low]), np.vstack([high, high])
    high[rows, axes] = middle
    low[len(rows) + rows, axes] = middle
    return low, high


def relative_widths(
    low: np.ndarray, high: np.ndarray, box: np.ndarray, axes: list[int]
) -> np.ndarray:
    """Return each side as a share of the box's, along these axes. It is 0 if it cannot be cut."""
    middle = low / 2 + high / 2
    can_cut = np.zeros(low.shape, dtype=bool)
    can_cut[:, axes] = ((low < middle) & (middle < high))[:, axes]
    return np.divide(high - low, np.ptp(box, axis=1), np.zeros(low.shape), where=can_cut)


def cover(enclose: FormulaEncloser, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tiles' corners. The smallest are cut first, so that a pole is soon found."""
    low, high = box.T[:, None]
    finished = []
    n_tiles = 0
    while len(low):
        batch = low[-_BATCH_TILES:], high[-_BATCH_TILES:]
        low, high = low[:-_BATCH_TILES], high[:-_BATCH_TILES]
        is_open = ~np.isfinite(enclose(*batch).range).all(axis=(0, 1))
        finished.append(np.array(batch)[:, ~is_open])
        open_low, open_high = np.array(batch)[:, is_open]

        widths = relative_widths(open_low, open_high, box, enclose.formula.used_inputs)
        n_tiles += len(batch[0])
        if len(widths) and (widths.max(axis=1).min() < _LEAST_SHARE or n_tiles > _MAX_TILES):
            smallest = widths.max(axis=1).argmin()
            raise _undefined(enclose, open_low[[smallest]], open_high[[smallest]])
        order = np.argsort(np.tile(-widths.sum(axis=1), 2), kind="stable")
        new_low, new_high = halve(open_low, open_high, widths.argmax(axis=1))
        low, high = np.vstack([low, new_low[order]]), np.vstack([high, new_high[order]])
    all_low, all_high = np.concatenate(finished, axis=1)
    return all_low, all_high


def _undefined(enclose: FormulaEncloser, low: np.ndarray, high: np.ndarray) -> NotTraceableError:
    """Follow the undefined values back from an output to the operation where they begin."""
    operations = enclose.formula.operations
    is_undefined = [not np.isfinite(value.range).all() for value in enclose.each_value(low, high)]
    suspects = enclose.formula.outputs
    while culprits := [position for position in suspects if is_undefined[position]]:
        name, suspects, _ = operations[culprits[0]]
    point = [float(f"{x:.6g}") for x in (low[0] / 2 + high[0] / 2)]
    return NotTraceableError(
        f"f may have a pole, an overflow or no value near {point}, from {_NAMES.get(name, name)}. "
        "Narrow the bounds, or keep that argument within its domain with np.maximum or np.clip."
    )

"""Decide how much a warm start has to do.

An unknown that earlier rows have switched off stays off, unless the precisions start afresh. That
takes as long as a new fit. So a few more rows get only a few steps, until the rows have grown by a
quarter since the last full fit.
"""

import hashlib
from typing import Any

import numpy as np

from sknest._data.sample import Sample
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Targets
from sknest._surrogate.posterior import Posterior

_LEAST_SPREAD = 1e-2  # The range of an encoded target.
_MAX_GROWTH = 1.25
_MAX_SURPRISES = 0.25  # The share of the rows that the model may miss by more than this:
_NOISE_DEVIATIONS = 4
_LEAST_SURPRISE = 0.01  # On the scale of the encoded y.


def checksum(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def has_usable_scale(targets: Targets, sample: Sample) -> bool:
    """Tell whether the first call's scale of y suits these rows. A failed run may have set it."""
    is_varying = np.ptp(sample.y.reshape(len(sample.y), -1), axis=0) > 0
    return bool((np.ptp(targets.encode(sample.y), axis=0)[is_varying] > _LEAST_SPREAD).all())


def is_small_update(ensemble: Ensemble, posterior: Any, sample: Sample) -> bool:
    """Tell whether the sample is the last one with a few more rows, in any order."""
    if not isinstance(posterior, Posterior):
        return False
    if not 1 < len(sample.y) / posterior.n_rows_of_full_fit <= _MAX_GROWTH:
        return False
    outputs = ensemble.in_numpy(ensemble.encoder.dense(sample.table, sample.rows))
    misses = abs(outputs - ensemble.targets.encode(sample.y))
    is_surprise = misses > _NOISE_DEVIATIONS * np.sqrt(posterior.noise) + _LEAST_SURPRISE
    return is_surprise.mean(axis=0).max() <= _MAX_SURPRISES

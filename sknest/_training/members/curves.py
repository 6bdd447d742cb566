"""The members' mean losses and scores, epoch by epoch."""

import math
from collections import defaultdict
from typing import Any

_KEYS = "train_loss", "valid_loss", "valid_score"


class LossCurves:
    """Averages the members' histories. An update reads only the epochs that are new."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.by_epoch: dict[str, dict[int, float]] = {key: {} for key in _KEYS}
        self._n_settled = 0  # Every member had this many epochs at the last update.

    def update(self, histories: list[list[dict[str, Any]]]) -> list[Any]:
        """Return the training loss, the validation loss and the validation score.

        Each is a list, or None if it is empty. An epoch averages the members that have it.
        """
        shortest = min(map(len, histories))
        start = min(self._n_settled, shortest)
        for key, curve in self.by_epoch.items():
            while curve and next(reversed(curve)) >= start:  # The epochs are in order.
                curve.popitem()
            curve.update(_mean_by_epoch(histories, key, start))
        self._n_settled = shortest
        return [list(curve.values()) or None for curve in self.by_epoch.values()]


def _mean_by_epoch(histories: list[list[dict[str, Any]]], key: str, start: int) -> dict[int, float]:
    """Average one quantity for each epoch from ``start`` on, in order."""
    values_by_epoch = defaultdict(list)
    for history in histories:
        for epoch, record in enumerate(history[start:], start):
            if key in record:
                values_by_epoch[epoch].append(record[key])
    return {epoch: _mean(values) for epoch, values in sorted(values_by_epoch.items())}


def _mean(values: list[float]) -> float:
    """A score may be undefined for some members, as an AUC is for rows of one class."""
    defined = [value for value in values if not math.isnan(value)]
    return sum(defined) / len(defined) if defined else math.nan

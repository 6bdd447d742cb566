"""The members' mean losses and scores, epoch by epoch."""

from collections import defaultdict
from typing import Any


class LossCurves:
    """An update reads only the epochs that are new, however long the histories are."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        keys = "train_loss", "valid_loss", "valid_score"
        self.by_epoch: dict[str, dict[int, float]] = {key: {} for key in keys}
        self._n_settled = 0  # Every member had this many epochs at the last update.

    def update(self, histories: list[list[dict[str, Any]]]) -> list[Any]:
        """Return each curve as a list, or as None. An epoch averages the members that have it."""
        shortest = min(map(len, histories))
        start = min(self._n_settled, shortest)
        for key, curve in self.by_epoch.items():
            while curve and next(reversed(curve)) >= start:
                curve.popitem()
            found = defaultdict(list)
            for history in histories:
                for index, epoch in enumerate(history[start:], start):
                    if key in epoch:
                        found[index].append(epoch[key])
            curve.update({index: sum(v) / len(v) for index, v in sorted(found.items())})
        self._n_settled = shortest
        return [list(curve.values()) or None for curve in self.by_epoch.values()]

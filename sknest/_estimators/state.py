"""The versioned state that pickles and model files are both made of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator

FORMAT_VERSION = 1

State = dict[str, Any]


class PortableEstimator(BaseEstimator):
    """An estimator whose fitted part is stored as arrays and built-in types alone.

    No class name of this package or of torch reaches a stored model, so that the inside can be
    rearranged without breaking the models that users have kept.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("sknest.") and cls.__name__ in _PUBLIC:
            cls.__module__ = "sknest"  # The path that a pickle names.

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_parameters_")

    def _export_fitted(self) -> State:
        """Return all that fitting made: dicts, lists, None, bool, int, float, str and arrays."""
        raise NotImplementedError

    def _import_fitted(self, fitted: State) -> None:
        """Set the fitted attributes from the result of `_export_fitted`."""
        raise NotImplementedError

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put the attributes back as they were if the block fails or is interrupted."""
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def __getstate__(self) -> State:
        return {
            "format_version": FORMAT_VERSION,
            "params": self.get_params(deep=False),
            "fitted": self._export_fitted() if self.__sklearn_is_fitted__() else None,
        }

    def __setstate__(self, state: State) -> None:
        if state["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"This model is stored in format {state['format_version']}, but this release "
                f"reads formats up to {FORMAT_VERSION}. Upgrade sknest to open it."
            )
        type(self).__init__(self, **state["params"])
        if state["fitted"] is not None:
            self._import_fitted(state["fitted"])


_PUBLIC = {
    "ConstructiveApproximator",
    "NestNetClassifier",
    "NestNetRegressor",
    "SmoothApproximator",
}

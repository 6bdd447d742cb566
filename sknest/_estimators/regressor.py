"""The trained regressor."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from sknest._data.sample import Sample, read_values
from sknest._estimators.parameters import documented
from sknest._estimators.trained import NestNetEstimator, has_partial_fit
from sknest._model.targets import Values
from sknest._registry import LOSSES
from sknest._rules import FRACTION, Rule, one_of, parameter


def _losses() -> Rule:
    return one_of(*(name for name, record in LOSSES.items() if not record.kind.classifies))


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class NestNetRegressor(RegressorMixin, NestNetEstimator):
    """A NestNet for regression, with one target or several.

    It takes tables as they are: strings, categories, missing values and wild scales need no
    preprocessing. Each target is scaled inside, and the loss curves are on that scale. The
    parameters left at ``"auto"`` follow the size of the data, by the rules in :doc:`/tuning`.

    Parameters
    ----------
    {parameters}
    loss : {"squared_error", "absolute_error", "poisson", "quantile"}, default="squared_error"
        ``"poisson"`` predicts through a logarithm, and needs a non-negative y.
    quantile : float, default=0.5
        The quantile that ``loss="quantile"`` predicts, strictly between 0 and 1.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import NestNetRegressor
    >>> X = np.linspace(-3, 3, 500)[:, None]
    >>> model = NestNetRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    """

    loss: str = parameter("squared_error", Rule(_losses().words, lambda v: _losses().accepts(v)))
    quantile: float = parameter(0.5, FRACTION)

    @available_if(has_partial_fit)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over these rows with every member, at a constant rate.

        The first call fixes the scaling of X and y, and the categories.

        Parameters
        ----------
        X, y, sample_weight
            As for :meth:`fit`. An X that is a Dask array or a ``numpy.memmap`` is read a block at
            a time, and may be larger than memory; see :doc:`/scaling_out`.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions, of shape (n_samples,) or (n_samples, n_outputs) as y was."""
        table, ensemble = self._fitted_table(X), self._roster.ensemble
        return ensemble.predict(table, ensemble.targets.decide)

    def _read_y(self, y: Any, name: str) -> np.ndarray:
        return read_values(y, name)

    def _learn_targets(self, sample: Sample, classes: Any) -> Values:
        kind, params = LOSSES[self.loss].kind, self._all_params()
        options = {f.name: float(params[f.name]) for f in fields(kind) if f.name in params}
        return Values.learn(sample.y, sample.weight, kind(**options))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        known = _losses().accepts(self.loss)  # Tags are read before the parameters are checked.
        tags.target_tags.positive_only = known and LOSSES[self.loss].kind.positive_only
        return tags

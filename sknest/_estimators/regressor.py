"""The trained regressor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, overload

import numpy as np
from scipy import special
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sknest._data.sample import Sample, read_values
from sknest._estimators.base import NestNetEstimator, has_partial_fit
from sknest._estimators.docstrings import documented
from sknest._intervals.residual_model import MAX_TARGETS
from sknest._model import function_loss
from sknest._model.function_loss import FunctionLoss
from sknest._model.targets import Values
from sknest._registry import LOSSES
from sknest._surrogate.error_bars import ErrorBars
from sknest._training.members.store import MemberStore
from sknest._training.trained_model import TrainedModel
from sknest._utils.rules import (
    ARRAY_LIKE,
    AUTO,
    BOOLEAN,
    CALLABLE,
    COUNT,
    FRACTION,
    NON_NEGATIVE,
    POWER,
    QUANTILES,
    RANDOM_STATE,
    Rule,
    check_arguments,
    one_of,
    parameter,
)
from sknest._utils.seeds import local_random_state


def _loss_names() -> Rule:
    return one_of(
        *(
            name
            for name, record in LOSSES.items()
            if not record.kind.classifies and record.kind is not FunctionLoss
        )
    )


# The registry is read when a value is checked, so that a loss can be added later.
_LOSS = Rule(_loss_names().words, lambda value: _loss_names().accepts(value)) | CALLABLE


def _are_deviations(values: Any) -> bool:
    return ARRAY_LIKE.accepts(values) and all(map(NON_NEGATIVE.accepts, values))


_NOISE = AUTO | NON_NEGATIVE | Rule("a sequence of such numbers", _are_deviations)


def _check_not_a_changed_surrogate(model: TrainedModel) -> None:
    if model.solver.has_error_bars and model.error_bars is None:
        raise ValueError(
            "Error bars need the members as fit left them, and they have changed. Call fit again; "
            "warm_start=True goes on from the changed ones."
        )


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
    loss : str or callable, default="squared_error"
        ``"squared_error"``, ``"absolute_error"``, ``"huber"``, ``"quantile"``, ``"poisson"``,
        ``"gamma"`` or ``"tweedie"``.

        ``"huber"`` squares small errors and is linear in large ones. Its threshold follows the
        residuals, at 1.345 times their robust standard deviation.

        The last three predict a mean through a logarithm, and need a non-negative y. ``fit`` ends
        by scaling their predictions to where the loss is least. For ``"poisson"``, the weighted
        predictions then sum to the weighted y on the training rows.

        A callable ``loss(prediction, y)`` takes two torch tensors in y's units and shape, and
        returns a loss for each cell. It trains in the torch engine. A model file leaves it out.
    quantile : float or sequence of float, default=0.5
        What ``loss="quantile"`` predicts, strictly between 0 and 1. A sequence adds a last axis to
        the predictions, with an entry for each. They never cross.
    power : float, default=1.5
        For ``loss="tweedie"``, the power of the mean as which the variance grows, from 1 (Poisson)
        to 5. From 2 (gamma) on, y must be strictly positive.
    noise : float, sequence of float or "auto", default="auto"
        For ``solver="evidence"``, the standard deviation of the noise in y, in y's units: one for
        all targets, or one for each. ``"auto"`` estimates it. Give 0 for a deterministic
        simulator: the model then passes through its points, and has no uncertainty there.

    Attributes
    ----------
    {attributes}
    noise_ : float or ndarray of shape (n_outputs,)
        For ``solver="evidence"``, the standard deviation of the noise, as given or estimated.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import NestNetRegressor
    >>> X = np.linspace(-3, 3, 500)[:, None]
    >>> model = NestNetRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    """

    loss: str | Callable[..., Any] = parameter("squared_error", _LOSS)
    quantile: float | Sequence[float] = parameter(0.5, QUANTILES)
    power: float = parameter(1.5, POWER)
    noise: float | Sequence[float] | str = parameter("auto", _NOISE)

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

    @overload
    def predict(
        self, X: Any, return_std: Literal[False] = False, return_cov: Literal[False] = False
    ) -> np.ndarray: ...
    @overload
    def predict(
        self, X: Any, return_std: Literal[True], return_cov: Literal[False] = False
    ) -> tuple[np.ndarray, np.ndarray]: ...
    @overload
    def predict(
        self, X: Any, return_std: Literal[False] = False, *, return_cov: Literal[True]
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """Return the predictions, of shape (n_samples,) or (n_samples, n_outputs) as y was.

        Several quantiles add a last axis, in the order of ``quantile``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Or a list of dicts, whose keys are the columns' names. See :doc:`/serving`.
        return_std : bool, default=False
            Whether to return a pair: the predictions, and the estimated standard deviation of a
            new y about each, noise included. It needs ``solver="evidence"``.
            See :doc:`/surrogates`.
        return_cov : bool, default=False
            Whether to return the covariance between the rows in place of those deviations. Its
            shape is (n_samples, n_samples), or (n_samples, n_samples, n_outputs).
        """
        if return_std is not False or return_cov is not False:
            check_arguments(return_std=(return_std, BOOLEAN), return_cov=(return_cov, BOOLEAN))
        if return_std and return_cov:
            raise ValueError(
                "At most one of return_std and return_cov may be True; got both. The covariance's "
                "diagonal holds the squared deviations."
            )
        model = self._fitted_model()
        if not (return_std or return_cov):
            return self._predict(model.ensemble, X, model.ensemble.targets.decode)

        table = self._fitted_table(X)
        error_bars = self._error_bars(model, "return_std=True" if return_std else "return_cov=True")
        spread = error_bars.deviations(table) if return_std else error_bars.covariances(table)
        return model.ensemble.predict(table, model.ensemble.targets.decode), spread

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Draw new values of y at all rows jointly, from a surrogate's posterior.

        They are normal, with the mean and the covariance that ``predict`` gives. It needs
        ``solver="evidence"``. See :doc:`/surrogates`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
            Or a list of dicts, whose keys are the columns' names.
        n_samples : int, default=1
            The number of draws.
        random_state : int, RandomState or None, default=0
            With the same integer and ``n_samples``, every call draws the same functions, whatever
            its rows. Only their noise is new.

        Returns
        -------
        ndarray of shape (n_rows, n_samples) or (n_rows, n_outputs, n_samples)
        """
        check_arguments(n_samples=(n_samples, COUNT), random_state=(random_state, RANDOM_STATE))
        model = self._fitted_model()
        table = self._fitted_table(X)
        rng = local_random_state(random_state)
        samples = self._error_bars(model, "sample_y").sample(table, int(n_samples), rng)
        samples += model.ensemble.predict(table, model.ensemble.targets.decode)[..., None]
        return samples

    @property
    def noise_(self) -> Any:
        """The standard deviation of each target's noise, for a row of the mean weight."""
        error_bars = self._fitted_model().error_bars
        if error_bars is None:
            raise AttributeError('noise_ needs a model as solver="evidence" has left it.')
        return error_bars.noise[()]

    def _error_bars(self, model: TrainedModel, purpose: str) -> ErrorBars:
        if model.error_bars is not None:
            return model.error_bars
        _check_not_a_changed_surrogate(model)
        if self.max_parameters is not None:
            raise ValueError(
                f"{purpose} needs a surrogate's own members, and max_parameters keeps none. Fit "
                "with presets.surrogate() and max_parameters=None."
            )
        raise ValueError(
            f'{purpose} needs solver="evidence", and this model was fitted with '
            f"{model.solver.name!r}. Fit with presets.surrogate(), or call predict_interval."
        )

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return bounds between which a row's y lies with about the given probability.

        They are calibrated on the rows that ``fit`` held out, or on ``X_val``, and their width
        follows the row. They widen for a new level, a gap, and a number or a date outside the range
        of training. Without held-out rows, ``solver="evidence"`` takes its errors to be normal.
        See :doc:`/intervals`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Or a list of dicts, whose keys are the columns' names. See :doc:`/serving`.
        coverage : float, default=0.9
            Strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_outputs, 2)
            The lower and the upper bound, with the prediction between them.
        """
        if not FRACTION.accepts(coverage):
            raise ValueError(f"coverage must be {FRACTION.words}, such as 0.9; got {coverage!r}.")
        table = self._fitted_table(X)
        model = self._store.model
        ensemble = model.ensemble
        intervals = model.results.intervals

        if intervals is not None:
            intervals.warn_if_too_few_rows(coverage)
            return intervals.predict(ensemble, table, float(coverage))
        if model.error_bars is not None:
            predictions = ensemble.predict(table, ensemble.targets.decode)
            half_width = model.error_bars.deviations(table) * -special.ndtri((1 - coverage) / 2)
            return np.stack([predictions - half_width, predictions + half_width], axis=-1)

        _check_not_a_changed_surrogate(model)
        if ensemble.targets.n_targets > MAX_TARGETS:
            raise ValueError(
                f"predict_interval takes up to {MAX_TARGETS} targets; this model has "
                f"{ensemble.targets.n_targets}. Fit one model for each group of targets."
            )
        raise ValueError(
            "predict_interval needs held-out rows that this model has never trained on, and it "
            "has too few or none. They are lost by partial_fit, a warm start on other rows, or "
            "a change to a member. A model from sknest 0.1 or sknest.distill has none. Call fit "
            "with X_val, or afresh with early_stopping=True."
        )

    def predict_gradient(self, X: Any) -> np.ndarray:
        """Return the derivative of :meth:`predict` by each column of X, in the units of X and y.

        It is computed by automatic differentiation, without torch. At a kink it is the slope of
        one side, and a jump in the prediction adds nothing. See :doc:`/explanations`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Or a list of dicts, whose keys are the columns' names. See :doc:`/serving`.

        Returns
        -------
        ndarray of shape ``predict(X).shape + (n_features,)``
            It is dense, and may have up to ``2**30`` entries. They are NaN for a missing value and
            for a column of categories, dates or text, and 0 for a number that the model ignores.

        Examples
        --------
        >>> import numpy as np
        >>> from sknest import NestNetRegressor, presets
        >>> X = np.linspace(-3, 3, 300)[:, None]
        >>> model = NestNetRegressor(**presets.function_fitting(max_iter=30, random_state=0))
        >>> model.fit(X, np.sin(X[:, 0])).predict_gradient([[np.pi / 3]]).round(1).tolist()
        [[0.5]]
        """
        from sknest._gradient.gradient import predict_gradient

        table = self._fitted_table(X)
        return predict_gradient(self._store.model.ensemble, table)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R^2 or, for several quantiles, the mean of their ``d2_pinball_score``."""
        check_is_fitted(self)
        return self._store.committed.ensemble.targets.score(y, self.predict(X), sample_weight)

    def _read_y(self, y: Any, name: str) -> np.ndarray:
        return read_values(y, name)

    def _params_for(self, names: list[Any] | None) -> dict[str, Any]:
        levels = np.asarray(self.quantile, dtype=float).tolist()
        return super()._params_for(names) | {
            "loss": "function" if callable(self.loss) else self.loss,
            "quantile": tuple(levels) if isinstance(levels, list) else levels,
            "power": float(self.power),
        }

    def _learn_targets(self, sample: Sample, classes: Any) -> Values:
        if callable(self.loss):
            return function_loss.learn_targets(self.loss, sample.y, sample.weight)
        kind = LOSSES[self.loss].kind
        params = self._params_for(sample.table.names)
        options = {field.name: params[field.name] for field in fields(kind) if field.name in params}
        return Values.learn(sample.y, sample.weight, kind(**options))

    def _loss_needs_rows(self) -> bool:
        return isinstance(self._store.committed.ensemble.targets.loss, FunctionLoss)

    def _renew_loss(self, store: MemberStore, sample: Sample) -> None:
        targets = store.ensemble.targets
        if not isinstance(targets.loss, FunctionLoss):
            return
        if not callable(self.loss):
            raise ValueError(f"{function_loss.NO_FUNCTION} Got loss={self.loss!r}.")
        assert isinstance(targets, Values)
        store.replace_loss(targets.loss.with_function(self.loss, targets, sample.y, sample.weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        known = _loss_names().accepts(self.loss)  # Tags are read before the parameters are checked.
        tags.target_tags.positive_only = known and LOSSES[str(self.loss)].kind.positive_only
        return tags

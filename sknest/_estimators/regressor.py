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
from sknest._estimators.docstrings import FOR_REGRESSOR, documented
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


@documented(FOR_REGRESSOR)
@dataclass(eq=False, repr=False, kw_only=True)
class NestNetRegressor(RegressorMixin, NestNetEstimator):
    """An ensemble of NestNets for regression, with one target or several.

    Most people need only these parameters:

    - ``effort`` trades time for accuracy.
    - ``max_time`` limits the seconds that ``fit`` takes.
    - ``max_parameters`` gives one small network, for fast prediction or export.
    - ``categorical_features`` marks columns of integer codes as categorical.
    - ``loss`` chooses what to predict, such as the mean, the median or a quantile.
    - ``random_state`` makes the fit reproducible.

    A NestNet [1]_ is a neural network whose activation functions are smaller networks, which are
    trained with it. This estimator trains several NestNets, called *members*, with different sets
    of hyperparameters, called *recipes*. The *plain recipe* is the one that ``effort="plain"``
    uses.

    No preprocessing is needed. X may hold unscaled numbers, categories, dates, text and missing
    values, and y may have any scale.

    Parameters
    ----------
    {parameters}
    loss : str or callable, default="squared_error"
        The loss to minimise.

        - ``"squared_error"`` predicts the mean.
        - ``"absolute_error"`` predicts the median.
        - ``"huber"`` is quadratic for small errors and linear for large ones, so outliers matter
          little. The threshold is set in training, to 1.345 times the robust standard deviation of
          the residuals.
        - ``"quantile"`` predicts the quantile or quantiles given by ``quantile``.
        - ``"poisson"`` predicts the mean of counts or rates. y must be non-negative.
        - ``"gamma"`` predicts the mean of a strictly positive y.
        - ``"tweedie"`` predicts the mean of a non-negative y whose variance follows ``power``.
        - A callable ``loss(prediction, y)`` takes two torch tensors with the shape and the units of
          y, and returns the loss of each element. It trains with ``engine="torch"``, and
          :func:`save` does not store it.
    quantile : float or sequence of float, default=0.5
        The quantile to predict with ``loss="quantile"``, strictly between 0 and 1. A sequence adds
        a last axis to the predictions, with one entry for each quantile. They never cross.
    power : float, default=1.5
        With ``loss="tweedie"``, the variance of y is taken to be proportional to ``mean**power``.
        It may be from 1 (Poisson) to 5. From 2 (gamma) on, y must be strictly positive.
    noise : float, sequence of float or "auto", default="auto"
        With ``solver="evidence"``, the standard deviation of the noise in y, in the units of y.
        Give one value, or one for each target. ``"auto"`` estimates it from the data. Give 0 for a
        deterministic simulator: the model then interpolates the training points, and has no
        uncertainty at them.

    Attributes
    ----------
    {attributes}
    noise_ : float or ndarray of shape (n_outputs,)
        The standard deviation of the noise in y, as given or estimated. Defined only with
        ``solver="evidence"``.

    See Also
    --------
    NestNetClassifier : The same model for classification.
    CertifiedApproximator : Fit a known function to a proved error.
    certify : Prove a bound on a fitted regressor's error against a known function.
    {see_also}
    sklearn.neural_network.MLPRegressor : One network with a fixed activation function.
    sklearn.ensemble.HistGradientBoostingRegressor : Gradient-boosted trees for tables.

    Notes
    -----
    **Averaging.** The model takes a weighted average of the members' outputs. With several recipes
    and early stopping, the weights are fitted to the validation sets. ``solver="evidence"`` sets
    them from estimates of the members' errors. Otherwise the members have equal weights.

    **Scale of the targets.** Each target is scaled for training. The loss curves are on that scale,
    and the predictions are in the units of y.

    **Log link.** The Poisson, gamma and Tweedie losses model the logarithm of the mean, so their
    members are averaged geometrically. ``fit`` ends by multiplying the predictions by the constant
    that minimises the loss. For ``"poisson"``, the weighted sum of the predictions on the training
    rows then equals that of y.

    {notes}

    References
    ----------
    {references}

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
        """Train every member for one epoch on these rows, at a constant learning rate.

        The first call fixes the scaling of X and y, and the kind of each column. Later calls can
        add levels to a categorical column. This method is not available with a full-batch solver or
        ``max_parameters``, and refuses ``early_stopping=True``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows, as for :meth:`fit`. A Dask array or a ``numpy.memmap`` is read one
            block at a time, so it may be larger than memory.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target values.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each row. None weights all rows equally.

        Returns
        -------
        self : object
            The fitted estimator.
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
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.
        return_std : bool, default=False
            Whether to also return standard deviations. It needs ``solver="evidence"``.
        return_cov : bool, default=False
            Whether to also return the covariance between the rows. It needs ``solver="evidence"``,
            and cannot be combined with ``return_std``.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The predictions, with as many axes as y had in ``fit``. Several quantiles add a last
            axis, in the order of ``quantile``.
        y_std : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The estimated standard deviation of a new observation at each row, including its noise.
            Returned only if ``return_std=True``.
        y_cov : ndarray of shape (n_samples, n_samples) or (n_samples, n_samples, n_outputs)
            The covariance of those observations. Returned only if ``return_cov=True``.

        See Also
        --------
        predict_interval : Prediction intervals, which do not need ``solver="evidence"``.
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
        """Draw values of y at all rows jointly, from the posterior of ``solver="evidence"``.

        The draws are normal, with the mean and the covariance that :meth:`predict` returns.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.
        n_samples : int, default=1
            The number of draws.
        random_state : int, RandomState or None, default=0
            Seeds the draws. Calls with the same integer and the same ``n_samples`` evaluate the
            same random functions, even at different rows. Only the added noise differs.

        Returns
        -------
        y_samples : ndarray of shape (n_rows, n_samples) or (n_rows, n_outputs, n_samples)
            The draws, along the last axis.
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
        """The standard deviation of the noise in each target, for a row of average weight."""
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
        """Predict an interval that contains each row's y with about the given probability.

        The intervals are calibrated on the validation sets of ``fit``, and their width depends on
        the row. They widen for unseen categories, for missing values, and for numbers or dates
        outside the training range. With ``solver="evidence"`` and no validation set, they are
        normal intervals with the standard deviation from :meth:`predict`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.
        coverage : float, default=0.9
            The probability that an interval should contain y, strictly between 0 and 1.

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2) or (n_samples, n_outputs, 2)
            The lower and the upper bounds. The prediction lies between them.

        Raises
        ------
        ValueError
            If the intervals could not be calibrated. That happens without a validation set, with
            more than 32 targets, after ``partial_fit`` or a warm start on other rows, and after you
            change a member.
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
            "has too few or none. By default, fit holds out none from under 20 rows; for so few, "
            "use presets.surrogate(). They are lost by partial_fit, a warm start on other rows, "
            "or a change to a member. A model from sknest 0.1 or sknest.distill has none. Call "
            "fit with X_val, or afresh with early_stopping=True."
        )

    def predict_gradient(self, X: Any) -> np.ndarray:
        """Compute the derivative of :meth:`predict` with respect to each column of X.

        It uses automatic differentiation, and does not import torch. At a kink, the result is the
        slope on one side. Jumps in the prediction are ignored.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.

        Returns
        -------
        gradient : ndarray of shape ``predict(X).shape + (n_features,)``
            The derivatives, in the units of X and y. They are NaN for missing values and for
            columns of categories, dates or text. They are 0 for a numeric column that the model
            ignores. The array is dense, and may have at most ``2**30`` entries.

        See Also
        --------
        sknest.explain : Attribute predictions to columns of any kind.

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
        """Return the coefficient of determination, R^2, of the predictions.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true target values.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each row. None weights all rows equally.

        Returns
        -------
        score : float
            R^2, averaged over the targets. If ``quantile`` is a sequence, the score is instead the
            mean of ``sklearn.metrics.d2_pinball_score`` over the quantiles. The best score is 1.
        """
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

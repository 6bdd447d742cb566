"""The trained regressor."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if

from sknest._estimators.parameters import CONSTRAINTS, documented
from sknest._estimators.targets import Values, read_values
from sknest._estimators.trained import NestNetEstimator, Sample, has_partial_fit


@documented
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

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = CONSTRAINTS | {
        "loss": [StrOptions({"squared_error", "absolute_error", "poisson", "quantile"})],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
    }

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] | str = "auto",
        *,
        height: int = 2,
        activation_layer_sizes: int | Sequence[int] = (3,),
        activation_init: str = "paper",
        activation_sharing: str = "network",
        feature_channels: int | str = "auto",
        batch_norm: bool = False,
        dropout: float | str = "auto",
        solver: str = "adamw",
        max_iter: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float | str = "auto",
        learning_rate: str = "cosine",
        activation_lr_factor: float = 0.5,
        weight_decay: float | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float | str = "auto",
        n_iter_no_change: int | str = "auto",
        n_estimators: int | str = "auto",
        warm_start: bool = False,
        categorical_features: Any = "from_dtype",
        scaling: str | None = "robust",
        device: str | torch.device = "auto",
        engine: str = "auto",
        n_jobs: int | None = None,
        skorch_callbacks: Sequence[Any] | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        loss: str = "squared_error",
        quantile: float = 0.5,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.height = height
        self.activation_layer_sizes = activation_layer_sizes
        self.activation_init = activation_init
        self.activation_sharing = activation_sharing
        self.feature_channels = feature_channels
        self.batch_norm = batch_norm
        self.dropout = dropout
        self.solver = solver
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.learning_rate = learning_rate
        self.activation_lr_factor = activation_lr_factor
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.n_estimators = n_estimators
        self.warm_start = warm_start
        self.categorical_features = categorical_features
        self.scaling = scaling
        self.device = device
        self.engine = engine
        self.n_jobs = n_jobs
        self.skorch_callbacks = skorch_callbacks
        self.verbose = verbose
        self.random_state = random_state
        self.loss = loss
        self.quantile = quantile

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
        table = self._fitted_table(X)
        return self._ensemble.predict(table, self._ensemble.targets.decide)

    def _read_y(self, y: Any) -> np.ndarray:
        return read_values(y)

    def _learn_targets(self, sample: Sample, classes: Any) -> Values:
        return Values.learn(sample.y, sample.weight, self.loss, self.quantile)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

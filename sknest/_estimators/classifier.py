"""The trained classifier."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if

from sknest._estimators.ensemble import Ensemble
from sknest._estimators.parameters import CONSTRAINTS, documented
from sknest._estimators.targets import Classes, class_weights, read_labels
from sknest._estimators.trained import NestNetEstimator, Sample, has_partial_fit


@documented
class NestNetClassifier(ClassifierMixin, NestNetEstimator):
    """A NestNet for binary, multiclass and multilabel classification.

    It takes tables as they are: strings, categories, missing values and wild scales need no
    preprocessing. The parameters left at ``"auto"`` follow the size of the data, by the rules in
    :doc:`/tuning`.

    Parameters
    ----------
    {parameters}
    class_weight : dict, "balanced" or None, default=None
        Multiplies ``sample_weight``. ``"balanced"`` gives every class the same total weight. With
        a multilabel y, the weights of 0 and 1 are multiplied over a row's labels.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, or the positions of the columns of a multilabel y.
    {attributes}

    Examples
    --------
    >>> from sknest import NestNetClassifier
    >>> X = [[1.0, "red"], [2.0, "blue"], [None, "red"], [4.0, "blue"]] * 20
    >>> y = ["stop", "go", "stop", "go"] * 20
    >>> NestNetClassifier(random_state=0).fit(X, y).predict([[1.0, "red"]]).tolist()
    ['stop']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = CONSTRAINTS | {
        "solver": [StrOptions({"adamw", "radam", "lbfgs"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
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
        class_weight: dict[Any, float] | str | None = None,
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
        self.class_weight = class_weight

    @available_if(has_partial_fit)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows with every member, at a constant rate.

        The first call fixes the classes, the scaling and the categories.

        Parameters
        ----------
        X, y, sample_weight
            As for :meth:`fit`. An X that is a Dask array or a ``numpy.memmap`` is read a block at
            a time, and may be larger than memory; see :doc:`/scaling_out`.
        classes : array-like, default=None
            Every label that will ever occur. The first call needs it, unless y is multilabel.

        Returns
        -------
        self
        """
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot use class_weight="balanced", as it never sees all of y. Pass '
                "a dict, such as one made with sklearn.utils.compute_class_weight."
            )
        if not self.__sklearn_is_fitted__():
            if classes is None and np.shape(y)[1:] in ((), (1,)):
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(
                f"classes={classes!r} is not the same as on the first call, {self.classes_!r}. "
                "Leave it out, or fit afresh."
            )
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest label of each row, or an indicator matrix if y was multilabel."""
        table = self._fitted_table(X)
        return self._ensemble.predict(table, self._classes.decide)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of :meth:`predict_proba`, which stays finite where that is 0."""
        table = self._fitted_table(X)
        return self._ensemble.predict(table, self._classes.log_probabilities)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of ``classes_``."""
        logs = self.predict_log_proba(X)
        return np.exp(logs, out=logs)

    @property
    def _classes(self) -> Classes:
        assert isinstance(self._ensemble.targets, Classes)
        return self._ensemble.targets

    def _adopt(self, ensemble: Ensemble) -> None:
        super()._adopt(ensemble)
        self.classes_ = self._classes.classes

    def _read_y(self, y: Any) -> np.ndarray:
        return read_labels(y)

    def _learn_targets(self, sample: Sample, classes: Any) -> Classes:
        targets = Classes.learn(sample.all_y, classes)
        if isinstance(self.class_weight, dict):
            targets.check_weighted(self.class_weight)
        return targets

    def _weigh(self, y: np.ndarray, weight: np.ndarray, reference: Sample | None) -> np.ndarray:
        if self.class_weight is None:
            return weight
        counted = (y, weight) if reference is None else (reference.all_y, reference.given_weight)
        return weight * class_weights(self.class_weight, y, *counted)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

"""The trained classifier."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from sknest._data.sample import Sample, class_weights, read_labels
from sknest._estimators.base import NestNetEstimator, has_partial_fit
from sknest._estimators.docstrings import FOR_CLASSIFIER, documented
from sknest._estimators.parameters import solver_rule
from sknest._model.targets import Classes
from sknest._training.members.store import MemberStore
from sknest._utils.rules import NONE, instance, one_of, parameter


@documented(FOR_CLASSIFIER)
@dataclass(eq=False, repr=False, kw_only=True)
class NestNetClassifier(ClassifierMixin, NestNetEstimator):
    """An ensemble of NestNets for binary, multiclass and multilabel classification.

    Most people need only these parameters:

    - ``effort`` trades time for accuracy.
    - ``max_time`` limits the seconds that ``fit`` takes.
    - ``max_parameters`` gives one small network, for fast prediction or export.
    - ``categorical_features`` marks columns of integer codes as categorical.
    - ``class_weight`` gives rare classes more weight.
    - ``random_state`` makes the fit reproducible.

    A NestNet [1]_ is a neural network whose activation functions are smaller networks, which are
    trained with it. This estimator trains several NestNets, called *members*, with different sets
    of hyperparameters, called *recipes*. The *plain recipe* is the one that ``effort="plain"``
    uses.

    No preprocessing is needed. X may hold unscaled numbers, categories, dates, text and missing
    values.

    Parameters
    ----------
    {parameters}
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, as ``{label: weight}``, which multiplies ``sample_weight``.
        ``"balanced"`` gives every class the same total weight. For a multilabel y, the keys are 0
        and 1, and a row's weight is the product over its labels.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels. For a multilabel y, the positions of its columns.
    {attributes}

    See Also
    --------
    NestNetRegressor : The same model for regression.
    {see_also}
    sklearn.neural_network.MLPClassifier : One network with a fixed activation function.
    sklearn.ensemble.HistGradientBoostingClassifier : Gradient-boosted trees for tables.

    Notes
    -----
    **Averaging.** The members minimise the log loss, and the model takes a weighted average of
    their logits. With several recipes and early stopping, the weights are fitted to the validation
    sets, and the probabilities are calibrated on them. Otherwise the members have equal weights.

    {notes}

    References
    ----------
    {references}

    Examples
    --------
    >>> from sknest import NestNetClassifier
    >>> X = [[1.0, "red"], [2.0, "blue"], [None, "red"], [4.0, "blue"]] * 20
    >>> y = ["stop", "go", "stop", "go"] * 20
    >>> NestNetClassifier(random_state=0).fit(X, y).predict([[1.0, "red"]]).tolist()
    ['stop']
    """

    solver: str = parameter("auto", solver_rule(classifies=True))
    class_weight: dict[Any, float] | str | None = parameter(
        None, instance(dict, "a dict") | one_of("balanced") | NONE
    )

    @available_if(has_partial_fit)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train every member for one epoch on these rows, at a constant learning rate.

        The first call fixes the classes, the scaling and the kind of each column. Later calls can
        add levels to a categorical column. This method is not available with a full-batch solver or
        ``max_parameters``, and refuses ``early_stopping=True`` and ``class_weight="balanced"``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows, as for :meth:`fit`. A Dask array or a ``numpy.memmap`` is read one
            block at a time, so it may be larger than memory.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            The class labels, or a matrix of 0 and 1 for multilabel classification.
        classes : array-like of shape (n_classes,), default=None
            Every label that will occur in any call. The first call needs it, unless y is
            multilabel.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each row. None weights all rows equally.

        Returns
        -------
        self : object
            The fitted estimator.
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
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The predicted labels. If y was multilabel, a matrix of 0 and 1.
        """
        ensemble = self._fitted_model().ensemble
        return self._predict(ensemble, X, ensemble.targets.decode)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the logarithm of each class's probability.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.

        Returns
        -------
        log_proba : ndarray of shape (n_samples, n_classes)
            The natural logarithm of :meth:`predict_proba`. It stays finite even where a probability
            rounds to 0.
        """
        ensemble = self._fitted_model().ensemble
        return self._predict(ensemble, X, partial(ensemble.targets.loss.log_link, np))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows, with the same columns as in ``fit``. A list of dicts is matched by name.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of ``classes_``. Each row sums to 1, unless y was
            multilabel.
        """
        logs = self.predict_log_proba(X)
        return np.exp(logs, out=logs)

    def _set_fitted_attributes(self, store: MemberStore) -> None:
        super()._set_fitted_attributes(store)
        targets = store.committed.ensemble.targets
        assert isinstance(targets, Classes)
        self.classes_ = targets.classes

    def _read_y(self, y: Any, name: str) -> np.ndarray:
        return read_labels(y, name)

    def _learn_targets(self, sample: Sample, classes: Any) -> Classes:
        targets = Classes.learn(sample.all_y, classes)
        if isinstance(self.class_weight, dict):
            targets.check_weighted(self.class_weight)
        return targets

    def _weigh(self, y: np.ndarray, weight: np.ndarray, reference: Sample | None) -> np.ndarray:
        if self.class_weight is None:
            return weight
        if reference is None:
            return weight * class_weights(self.class_weight, y, y, weight)
        # Validation rows are balanced by the training rows' classes.
        return weight * class_weights(self.class_weight, y, reference.all_y, reference.given_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

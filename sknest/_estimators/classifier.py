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
from sknest._estimators.docstrings import documented
from sknest._estimators.parameters import solver_rule
from sknest._model.targets import Classes
from sknest._training.members.store import MemberStore
from sknest._utils.rules import NONE, instance, one_of, parameter


@documented
@dataclass(eq=False, repr=False, kw_only=True)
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

    solver: str = parameter("auto", solver_rule(classifies=True))
    class_weight: dict[Any, float] | str | None = parameter(
        None, instance(dict, "a dict") | one_of("balanced") | NONE
    )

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
        """Return the likeliest label of each row, or an indicator matrix if y was multilabel.

        X is a table as in ``fit``, or a list of dicts. See :doc:`/serving`.
        """
        ensemble = self._fitted_model().ensemble
        return self._predict(ensemble, X, ensemble.targets.decode)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of :meth:`predict_proba`, which stays finite where that is 0."""
        ensemble = self._fitted_model().ensemble
        return self._predict(ensemble, X, partial(ensemble.targets.loss.log_link, np))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of ``classes_``."""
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

"""Ask any scikit-learn compatible estimator for its predictions, and check what it returns."""

from typing import Any

import numpy as np
from scipy import sparse, special

from sknest._model.losses import Sigmoid, Softmax, SquaredError
from sknest._model.targets import Classes, Targets, Values
from sknest._utils.warn import warn

_MIN_PROBABILITY = 1e-7  # Zero has no logarithm.
_TIE = 1e-6  # Probabilities this close may give either class.


class Answers:
    """An answer is a regressor's prediction, or a probability for each class or each label.

    ``first_predictions`` are what ``predict`` gave for a few rows, which shows the task.
    """

    def __init__(self, estimator: Any, first_predictions: Any) -> None:
        self.estimator = estimator
        self.first_predictions = _as_array(first_predictions)
        self.has_probabilities = hasattr(estimator, "predict_proba")
        self.classifies = is_classifying(estimator)
        if not self.classifies and self.first_predictions.dtype.kind not in "biuf":
            raise TypeError(
                "A teacher must predict numbers, or list its labels in classes_; got predictions "
                f"such as {self.first_predictions.flat[0]!r:.60}."
            )
        row_shape = self.first_predictions.shape[1:]
        self.is_multilabel = self.classifies and row_shape not in ((), (1,))
        if self.is_multilabel and not np.isin(self.first_predictions, (0, 1)).all():
            raise ValueError(
                "A teacher with several outputs must be a regressor, or predict only 0 and 1. "
                "For several multiclass targets, distil each of its estimators on its own."
            )

    @property
    def classes(self) -> np.ndarray:
        if self.is_multilabel:
            return np.arange(self.first_predictions.shape[1])
        return np.array(self.estimator.classes_)

    def ask(self, X: Any, n_rows: int) -> np.ndarray:
        if self.classifies and self.has_probabilities:
            answers = self._probabilities(X)
        elif self.classifies and not self.is_multilabel:
            answers = _as_array(self.estimator.predict(X)).reshape(-1, 1) == self.classes
        else:
            answers = _as_array(self.estimator.predict(X))

        row_shape = self.classes.shape if self.classifies else self.first_predictions.shape[1:]
        if answers.shape != (n_rows, *row_shape) or len(row_shape) > 1:
            raise ValueError(
                "The teacher must give a number or a vector for each row, and a classifier one "
                f"probability for each of its classes_. For {n_rows} rows, got {answers.shape}."
            )
        return answers.astype(np.float64)

    def _probabilities(self, X: Any) -> np.ndarray:
        probabilities = self.estimator.predict_proba(X)
        if not (self.is_multilabel and isinstance(probabilities, list)):
            return _as_array(probabilities)
        # A forest gives a matrix for each label, with a column for each value that it has seen.
        by_label = zip(probabilities, self.estimator.classes_, strict=True)
        return np.column_stack([matrix @ (values == 1) for matrix, values in by_label])

    def warn_of_another_threshold(self, first_answers: np.ndarray) -> None:
        """Warn if ``predict`` is not the likeliest class, since the student's will be."""
        if not self.classifies or self.is_multilabel:
            return
        is_predicted = self.first_predictions.reshape(-1, 1) == self.classes
        shortfalls = first_answers.max(axis=1) - (first_answers * is_predicted).sum(axis=1)
        if is_predicted.any(axis=1).all() and (shortfalls > _TIE).any():
            warn(
                "The teacher's predict is not its likeliest class in "
                f"{np.mean(shortfalls > _TIE):.1%} of the rows tried. The student follows its "
                "predict_proba. For another threshold, wrap the student in "
                "FixedThresholdClassifier."
            )

    def targets(self, answers: np.ndarray) -> Targets:
        """Return the student's targets, given the answers for the real rows."""
        if self.is_multilabel:
            return Classes(Sigmoid(), self.classes, self.first_predictions.dtype.name)
        if self.classifies:
            return Classes(Softmax(), self.classes, None)
        return Values.learn(answers, np.ones(len(answers)), SquaredError())

    def as_outputs(self, answers: np.ndarray, targets: Targets) -> np.ndarray:
        """Return what the student has to output to give these answers."""
        if isinstance(targets, Values):
            return targets.encode(answers)
        if self.is_multilabel:
            return special.logit(answers.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        return np.log(answers.clip(min=_MIN_PROBABILITY))


def is_classifying(estimator: Any) -> bool:
    """Not every library has scikit-learn's tags, but each gives a classifier its classes."""
    classes = getattr(estimator, "classes_", None)  # CatBoost has None here until it is fitted.
    return classes is not None and len(classes) > 0


def _as_array(predictions: Any) -> np.ndarray:
    return predictions.toarray() if sparse.issparse(predictions) else np.asarray(predictions)

"""The parameter ``scoring``: judge a member on its validation rows, in the user's own terms."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import ClassifierTags, RegressorTags, Tags, _safe_indexing, indexable

from sknest._data.reading.records import is_records, with_keys
from sknest._data.sample import Sample
from sknest._data.table import Table
from sknest._model import vote
from sknest._model.ensemble import Ensemble, MemberState, best_epoch
from sknest._model.targets import Classes, Targets
from sknest._rows.folds import Fold
from sknest._rows.subset import RowSubset
from sknest._utils.warn import warn

Scorer = Callable[..., float]

# A rare class may be absent from a member's validation rows, so these metrics are given all the
# labels. Each is listed with whether a greater value is better.
_METRICS_WITH_LABELS = {
    "neg_log_loss": (metrics.log_loss, False),
    "d2_log_loss_score": (metrics.d2_log_loss_score, True),
    "top_k_accuracy": (metrics.top_k_accuracy_score, True),
}


@dataclass(frozen=True, eq=False)
class ValidationScorer:
    """A scorer, with one fold's validation rows as the user gave them."""

    scoring: Any  # The estimator's parameter.
    scorer: Scorer
    ensemble: Ensemble  # Without members.
    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    shown_classes: np.ndarray | None  # A mask of those that the scorer is to see, if not all.

    def score(
        self, outputs: np.ndarray, read_member: Callable[[], MemberState], valid: RowSubset
    ) -> float:
        """Score a member, given its outputs for these rows."""
        predictor = _MemberPredictor(self, outputs, partial(self._outputs, read_member, valid))
        weights = {} if self.weight is None else {"sample_weight": self.weight}
        if _is_auc(self.scoring) and self.y.ndim == 1 and len(np.unique(self.y)) < 2:
            return math.nan
        try:
            # This warning would repeat for each epoch and member. `warn_if_undefined` gives one.
            with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
                return float(self.scorer(predictor, self.X, self.y, **weights))
        except (ValueError, TypeError, AttributeError) as error:
            call = (
                "scorer(estimator, X, y, sample_weight=...)"
                if weights
                else "scorer(estimator, X, y)"
            )
            raise ValueError(
                f"scoring={self.scoring!r} must return one number from {call}. On a member's "
                f"{len(self.y)} validation rows it raised {type(error).__name__}: {error}\n"
                'Choose a scorer that suits the task and these rows, or use scoring="loss". '
                "To name the positive class, pass make_scorer(metric, pos_label=...)."
            ) from error

    def _outputs(
        self, read_member: Callable[[], MemberState], valid: RowSubset, X: Any
    ) -> np.ndarray:
        """Run the member on a table that the scorer has made, such as some of the rows."""
        table, original = Table(X), Table(self.X)
        has_other_names = table.names and original.names and table.names != original.names
        if table.shape[1] != original.shape[1] or has_other_names:
            raise ValueError("predict takes the columns of the X that the scorer was given.")
        member = read_member()
        weights = {name: w for name, w in member.weights.items() if name not in vote.NAMES}
        if valid.data.level_statistics is not None:  # The member's own table counts these rows.
            weights["statistics.table"] = valid.data.level_statistics
        alone = replace(self.ensemble, members=(replace(member, weights=weights),))
        return alone.predict(table, decode=lambda outputs: outputs)


class _MemberPredictor(BaseEstimator):
    """The estimator that a scorer is given: one member, as it is after this epoch."""

    def __init__(
        self,
        validation: ValidationScorer,
        outputs: np.ndarray,
        compute_outputs: Callable[[Any], np.ndarray],
    ) -> None:
        self.validation = validation
        self.outputs = outputs
        self.compute_outputs = compute_outputs

    @property
    def _targets(self) -> Targets:
        return self.validation.ensemble.targets

    def _outputs_for(self, X: Any) -> np.ndarray:
        return self.outputs.astype(float) if X is self.validation.X else self.compute_outputs(X)

    @property
    def classes_(self) -> np.ndarray:
        if not isinstance(self._targets, Classes):
            raise AttributeError("A regressor has no classes and no probabilities.")
        shown = self.validation.shown_classes
        return self._targets.classes if shown is None else self._targets.classes[shown]

    def predict(self, X: Any) -> np.ndarray:
        return self._targets.decode(self._outputs_for(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        if not self._targets.loss.classifies:
            raise AttributeError("A regressor has no classes and no probabilities.")
        outputs = self._outputs_for(X)
        if self.validation.shown_classes is not None:
            outputs = outputs[:, self.validation.shown_classes]
        return self._targets.loss.log_link(np, outputs)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._targets.score(y, self.predict(X), sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self._targets.loss.classifies:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_label=True)
        else:
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
        return tags


def make_scorers(
    scoring: Any, ensemble: Ensemble, folds: list[Fold], X: Any, sample: Sample
) -> list[ValidationScorer | None]:
    """Return each member's scorer, or None where the loss decides.

    ``X`` and ``sample`` are the table that the folds' validation rows come from.
    """
    if isinstance(scoring, str) and scoring == "loss":
        return [None] * len(folds)
    if all(valid is None for _, valid in folds):
        warn(
            f"scoring={scoring!r} has no effect without validation rows. Set early_stopping=True, "
            "or pass X_val."
        )
        return [None] * len(folds)

    scorer = _find_scorer(scoring, ensemble.targets)
    ensemble = replace(ensemble, members=())
    if is_records(X):  # Any of its rows may become a table's first, which orders the columns.
        X = with_keys(X, sample.table.names or [])
    (X,) = indexable(X)
    rows_of_X = np.arange(sample.table.shape[0])[sample.rows]
    weight = sample.given_weight[sample.rows]  # Class weights steer training, not the metric.
    by_fold = {}  # Members of different recipes share a fold.
    for _, valid in folds:
        if valid is not None and id(valid) not in by_fold:
            by_fold[id(valid)] = ValidationScorer(
                scoring,
                scorer,
                ensemble,
                X=_safe_indexing(X, rows_of_X[valid.index]),
                y=sample.y[valid.index],
                weight=weight[valid.index] if np.ptp(weight) else None,
                shown_classes=_shown_classes(scoring, ensemble.targets, sample.y[valid.index]),
            )
    return [by_fold.get(id(valid)) for _, valid in folds]


def warn_if_undefined(scorers: list[ValidationScorer | None], histories: list[Any]) -> None:
    """Say how many members were stopped by the loss, since they never had a score."""
    undefined = []
    for scorer, history in zip(scorers, histories, strict=True):
        if scorer is not None and history:
            kept_epoch = history[best_epoch(history) - 1]
            if math.isnan(kept_epoch.get("valid_score", 0.0)):
                undefined.append(scorer)
    if undefined:
        scoring = undefined[0].scoring
        warn(
            f"scoring={scoring!r} is undefined on the validation rows of {len(undefined)} of the "
            f"{len(scorers)} members, as when those lack a rare class. The loss judged them "
            "instead. Raise validation_fraction, or pass X_val."
        )


def _is_auc(scoring: Any) -> bool:
    return isinstance(scoring, str) and scoring.startswith("roc_auc")


def _shown_classes(scoring: Any, targets: Targets, y: np.ndarray) -> np.ndarray | None:
    """scikit-learn's named scorers refuse probabilities for a class that y lacks."""
    if not isinstance(scoring, str) or scoring in _METRICS_WITH_LABELS:
        return None
    if not isinstance(targets, Classes) or targets.indicator_dtype:
        return None
    is_present = np.bincount(targets.encode(y)[:, 0].astype(int), minlength=targets.n_outputs) > 0
    return is_present if 2 <= is_present.sum() < len(is_present) else None


def _find_scorer(scoring: Any, targets: Targets) -> Scorer:
    if scoring is None:
        return _MemberPredictor.score
    if callable(scoring):
        return scoring
    is_multiclass = isinstance(targets, Classes) and not targets.indicator_dtype
    if scoring in _METRICS_WITH_LABELS and is_multiclass:
        assert isinstance(targets, Classes)
        metric, greater_is_better = _METRICS_WITH_LABELS[scoring]
        return metrics.make_scorer(
            metric,
            response_method="predict_proba",
            greater_is_better=greater_is_better,
            labels=targets.classes,
        )
    return metrics.get_scorer(scoring)

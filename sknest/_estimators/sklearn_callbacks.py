"""Tell scikit-learn's callbacks, which came with its version 1.9, of a fit's tasks."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sknest._model.ensemble import Ensemble
from sknest._training.members.store import MemberStore

if TYPE_CHECKING:
    from sknest._training.trainer import Trainer

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupport
    from sklearn.callback import with_callbacks
except ImportError:
    CallbackSupport = object

Work = Callable[["Trainer"], Ensemble]


def reporting(work: Work, estimator: Any, X: Any, y: Any, sample_weight: Any) -> Work:
    """Return the same work, done in view of the estimator's callbacks."""
    if not (hasattr(estimator, "set_callbacks") and hasattr(estimator, "_skl_callbacks")):
        return work
    metadata = None if sample_weight is None else {"sample_weight": sample_weight}
    given = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}

    @with_callbacks
    def observed(estimator: Any, trainer: "Trainer") -> Ensemble:
        tasks = _Tasks(estimator._init_callback_context(max_subtasks=trainer.n_tasks), given)
        ensemble = work(replace(trainer, observer=tasks))
        tasks.finish(tasks.root, lambda: ensemble)
        return ensemble

    return lambda trainer: observed(estimator, trainer)


class _Tasks:
    def __init__(self, root: Any, given: dict[str, Any]) -> None:
        self.root, self.given = root.call_on_fit_task_begin(**given), given
        self.open: deque[Any] = deque()
        self.n_left = root.max_subtasks

    def begin(self, name: str, is_extra: bool = False) -> None:
        self.n_left -= not is_extra
        self.root.max_subtasks += is_extra or self.n_left < 0  # A skorch callback can add epochs.
        # A task of unknown length gets a line of its own in the progress bar.
        task = self.root.subcontext(task_name=name, max_subtasks=None if is_extra else 0)
        self.open.append(task.call_on_fit_task_begin(**self.given))

    def end(self, model: Callable[[], Ensemble] | None) -> bool:
        return self.finish(self.open.popleft(), model)

    def finish(self, task: Any, model: Callable[[], Ensemble] | None) -> bool:
        fitted = None if model is None else lambda: self._attributes(model())
        return task.call_on_fit_task_end(**self.given, reconstruction_attributes=fitted)

    def _attributes(self, ensemble: Ensemble) -> dict[str, Any]:
        estimator = self.given["estimator"]
        twin = object.__new__(type(estimator))
        vars(twin).update(vars(estimator))
        twin._adopt(MemberStore(ensemble))
        return {name: vars(twin)[name] for name in twin._fitted_attributes & vars(twin).keys()}

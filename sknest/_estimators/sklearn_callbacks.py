"""Tell scikit-learn's callbacks, which came with its version 1.9, of a fit's tasks."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sknest._training.members.store import MemberStore
from sknest._training.trained_model import TrainedModel

try:
    from sklearn.callback import CallbackSupportMixin as CallbackSupport
    from sklearn.callback import with_callbacks
except ImportError:
    CallbackSupport = object

GetModel = Callable[[], TrainedModel]


class TaskReporter:
    """The trainer's `Observer`. A task is a member or, if there is only one, an epoch."""

    def __init__(self, root_context: Any, hook_arguments: dict[str, Any]) -> None:
        self.hook_arguments = hook_arguments
        self.root = root_context.call_on_fit_task_begin(**hook_arguments)
        self.open_tasks: deque[Any] = deque()
        self.n_planned_left = root_context.max_subtasks

    def begin(self, name: str, is_extra: bool = False) -> None:
        if is_extra or self.n_planned_left == 0:  # A skorch callback can add epochs.
            self.root.max_subtasks += 1
        else:
            self.n_planned_left -= 1
        # A task of unknown length gets a line of its own in the progress bar.
        task = self.root.subcontext(task_name=name, max_subtasks=None if is_extra else 0)
        self.open_tasks.append(task.call_on_fit_task_begin(**self.hook_arguments))

    def end(self, model: GetModel | None) -> bool:
        return self._end_task(self.open_tasks.popleft(), model)

    def end_fit(self, model: TrainedModel) -> None:
        self._end_task(self.root, lambda: model)

    def _end_task(self, task: Any, model: GetModel | None) -> bool:
        attributes = None if model is None else lambda: self._fitted_attributes(model())
        return task.call_on_fit_task_end(
            **self.hook_arguments, reconstruction_attributes=attributes
        )

    def _fitted_attributes(self, model: TrainedModel) -> dict[str, Any]:
        """Return the attributes that the estimator would have if its fit ended with this model."""
        estimator = self.hook_arguments["estimator"]
        twin = object.__new__(type(estimator))
        vars(twin).update(vars(estimator))
        twin._set_fitted_attributes(MemberStore(model))
        return {name: vars(twin)[name] for name in twin._fitted_attributes & vars(twin).keys()}


@contextmanager
def reporting_tasks(
    estimator: Any, n_tasks: int, X: Any, y: Any, sample_weight: Any
) -> Iterator[TaskReporter | None]:
    """Give a reporter for the block, or None if the estimator has no callbacks."""
    if not (hasattr(estimator, "set_callbacks") and hasattr(estimator, "_skl_callbacks")):
        yield None
        return
    metadata = None if sample_weight is None else {"sample_weight": sample_weight}
    hook_arguments = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
    try:
        yield TaskReporter(estimator._init_callback_context(max_subtasks=n_tasks), hook_arguments)
    finally:
        # scikit-learn tears the callbacks down when a function with this decorator returns. On fit
        # itself, it would do so after the commit, too late for a failure to be rolled back.
        with_callbacks(lambda estimator: None)(estimator)

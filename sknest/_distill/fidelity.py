"""Measure how closely a student follows its teacher.

The rows for that are synthetic ones that resemble new rows. Holding real rows out would be worse in
two ways. The student would know nothing of a rare kind of row that is among them. And the teacher
has memorised some of their noise, which no student can follow.
"""

import numpy as np

from sknest._model.targets import Classes, Targets
from sknest._utils.warn import warn

_POOR_R2 = 0.5
_MIN_VARIANCE = 1e-6  # Of probabilities or of scaled targets, so that a constant can be followed.


def measure_fidelity(
    targets: Targets, student_outputs: np.ndarray, teacher_outputs: np.ndarray
) -> dict[str, float]:
    """Return ``fidelity_``, and warn if it is poor."""
    if isinstance(targets, Classes):
        student = targets.loss.link(np, student_outputs)
        teacher = targets.loss.link(np, teacher_outputs)
        units = np.ones(1)
    else:
        student = targets.decode(student_outputs).reshape(len(student_outputs), -1)
        teacher = targets.decode(teacher_outputs).reshape(len(teacher_outputs), -1)
        units = targets.spread.ravel()  # Several targets count as they do in training.

    variance = ((teacher - teacher[0]) / units).var(axis=0).sum()
    squared_error = (((student - teacher) / units) ** 2).mean(axis=0).sum()
    r2 = 1 - squared_error / max(variance, _MIN_VARIANCE)
    fidelity = {"r2": float(r2), "mean_absolute_difference": float(abs(student - teacher).mean())}
    if isinstance(targets, Classes):
        is_same = targets.decode(student_outputs) == targets.decode(teacher_outputs)
        fidelity["agreement"] = float(is_same.reshape(len(student), -1).all(axis=1).mean())
    if r2 < _POOR_R2:
        warn(
            f"The small network follows its teacher poorly, with an R^2 of {r2:.2f} on new rows. "
            "Raise max_parameters, or any limit on the time or the queries. Check in columns_ that "
            "it reads the columns that the teacher does."
        )
    return fidelity | {"n_rows": len(student)}

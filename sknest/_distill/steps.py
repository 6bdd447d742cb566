"""What the estimators call. Importing this imports torch, so serving does not."""

from sknest._utils.loading import heavy_imports

with heavy_imports():
    from sknest._distill.first_student import student_spec
    from sknest._distill.from_estimator import distill_ensemble, distill_estimator
    from sknest._distill.from_mixture import distill_mixture

__all__ = [
    "distill_ensemble",
    "distill_estimator",
    "distill_mixture",
    "student_spec",
]

"""Distillation: one small network, the student, learns to imitate a teacher.

`compress` runs the steps. The teacher labels a transfer set of real and synthetic rows. A student
that is too large trains on those, and is then pruned and trained in turns until it fits the budget.
"""

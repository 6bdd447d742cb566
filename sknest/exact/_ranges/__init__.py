"""Prove in what range the values of a target function lie, which `compose` must know.

An error bound says how far a network is from its target, but not where the target's values lie. So
each `Approximation` keeps its target as a tree of formulas. A formula can enclose its values on any
box, and `sknest._utils.branch_and_bound` tightens that by halving the box.

- `formula` has the base class. `polynomial`, `sampled` and `combined` have its subclasses.
- `dense` bounds a polynomial, with the enclosures of `bernstein` (exact) and `taylor` (in floats).
- `chebyshev` adds and multiplies series, and `boxes` has the boxes with rational ends.
"""

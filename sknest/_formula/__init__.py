"""Proofs from a user's NumPy function, with no Lipschitz constant.

The function is called once, on an array that records what is done to it. That gives a
`TracedFormula`: a list of scalar operations on one row. The formula can then be enclosed over any
tile.

- trace.py: `trace`, which calls the function and checks the record. Start here.
- array.py: `FormulaArray`, which stands in for X.
- array_functions.py: NumPy's functions on it that are not ufuncs.
- cells.py: NumPy's elementwise operations, on one cell of such an array.
- branches.py: lets a branch of ``np.where`` rely on its condition.
- graph.py: the recorded operations.
- enclosure.py: the formula's values over tiles, each as an `AffineForm` and an interval.
- ranges.py: interval arithmetic that keeps exact results exact.
- functions.py: the ranges and the derivatives of the maths library's functions.
- domain.py: finds tiles on which the formula is defined, or a pole.
- lipschitz.py: a Lipschitz constant, from the slopes over tiles.
"""

"""``predict_gradient``, by automatic differentiation of the code of ``predict``.

- gradient.py: chooses the columns, runs the model a chunk of rows at a time, and fills the result.
- tape.py: the stand-ins for NumPy and its arrays, which record each operation.
- linear_maps.py: the derivatives of those operations, in forward and in reverse mode.
- knots.py: chooses a side for a value that lies on a knot of its column.
"""

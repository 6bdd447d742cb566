"""A fast way to encode a few ordinary rows, in plain Python.

For one row, the calls to NumPy and to a frame's library take far longer than the arithmetic. This
way raises no error and gives no warning. It declines whatever might, and `Table` and `Encoder`
then read the rows as they read any others.
"""

"""A `SmoothApproximator` as tables of floats, which `c.chebyshev` and `onnx.chebyshev` write out.

`tables` says how both evaluate them, `error_analysis` bounds the rounding of those steps, and
`precision` refuses a dtype that is too coarse. `prepare` makes the tables and their description
from a fitted model.
"""

"""Export to C.

`program` runs the code of ``predict`` for one row, on the stand-ins for NumPy in `arrays` and
`function`, which write it down as loops. `steps` has faster forms of two folded steps. A `CFile`
collects the functions, the constants and the `helpers` that they call.

`box` writes what is the same for every approximator, `chebyshev` a `SmoothApproximator`, and
`spline_network` a `CertifiedApproximator`.
"""

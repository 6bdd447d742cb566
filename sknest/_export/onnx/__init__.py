"""Export to ONNX.

`trace` runs the code of ``predict`` on the stand-ins for NumPy in `graph`. `to_onnx` writes the
result as a file, and `skl2onnx_step` copies it into the graph of a whole Pipeline.

`box` builds what is the same for every approximator, `chebyshev` a `SmoothApproximator`, and
`spline_network` a `CertifiedApproximator`.
"""

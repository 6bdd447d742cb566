"""A trained model in forms that run without Python.

`c` and `onnx` each have a stand-in for NumPy, on which they run the code of a NestNet's
``predict``. An approximator is written from its own tables, with a bound on its error: `box` has
what any approximator needs for that, `smooth` the tables of a `SmoothApproximator`, and `certified`
the check of a `CertifiedApproximator`. The other modules are what the two formats share.
"""

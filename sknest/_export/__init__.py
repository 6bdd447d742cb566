"""A trained model in forms that run without Python.

`c` and `onnx` each have a stand-in for NumPy, on which they run the code of ``predict``. The other
modules are what they share.
"""

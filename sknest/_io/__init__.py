"""Files: the model file and ONNX export."""

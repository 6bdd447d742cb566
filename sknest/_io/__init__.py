"""What is stored: the schema, its migrations, the model file and ONNX."""

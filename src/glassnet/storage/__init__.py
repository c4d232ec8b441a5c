"""What all models share in saving and export: the file, and a network as JSON or as ONNX."""

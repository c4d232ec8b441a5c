"""The table model: fitting (`pipeline.py`), prediction, its file, and its ONNX export."""

"""A scorecard as SQL, ONNX or Python."""

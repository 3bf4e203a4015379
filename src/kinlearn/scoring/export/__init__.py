"""A model as a scorecard of plain numbers, and that as Python, SQL, ONNX or a table."""

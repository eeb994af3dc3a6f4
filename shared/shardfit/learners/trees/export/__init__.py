"""Trees for other programs. `formats` picks the writer: `xgboost`, `onnx` or `text`."""

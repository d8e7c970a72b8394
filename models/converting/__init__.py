"""Trained models for other libraries: ONNX, and the stock classes of transformers."""

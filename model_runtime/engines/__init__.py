"""Inference engines, which run a model's graphs in ONNX Runtime or PyTorch."""

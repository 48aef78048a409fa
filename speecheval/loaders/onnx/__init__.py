"""Load ONNX graphs and folders."""

"""Export networks to ONNX, and read and convert ONNX graphs."""

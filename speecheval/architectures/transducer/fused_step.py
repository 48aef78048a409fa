"""TRANSITION: loaders.onnx.fused_step.add_fused_step."""

from speecheval.loaders.onnx.fused_step import has_nemos_names, write_fused

__all__ = ["has_nemos_names", "write_fused"]

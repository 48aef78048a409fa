# @package _global_
# TensorRT beside PyTorch on the same batches: with fixed padding, both get exactly
# batch_size x padding.seconds. Longer audio is cut at its pauses, so the WER stays comparable.
defaults:
  - override /padding: fixed

device: cuda
repeats: 3

hydra:
  sweeper:
    params:
      precision: fp32,fp16
      padding.seconds: 8,16,32
      batch_size: 1,4,16
      runtime: torch,trt

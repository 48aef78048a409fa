# @package _global_
# Three runtimes in four precisions. The cells that this machine cannot run are listed as such.
hydra:
  sweeper:
    params:
      runtime: torch,onnx,trt
      precision: fp32,fp16,bf16,int8

# @package _global_
# Three runtimes in four precisions. A job that this machine cannot run is listed as unsupported.
hydra:
  sweeper:
    params:
      runtime: torch,onnx,trt
      precision: fp32,fp16,bf16,int8

# Every runtime accepts every key, so that a sweep over runtimes composes.

# torch
compile: false

# torch and trt
cuda_graph: false

# onnx
provider: null # cpu, cuda, tensorrt, or any provider's full name. By default, the device's.
provider_options: {}
inter_threads: null # For execution=parallel. By default, as many as `threads`.
spinning: in_run # Or always, or never.
execution: sequential # Or parallel.
optimization: all # Or extended, basic, none.
arena: true
memory_pattern: false
shrink_arena: false

# openvino
float_precision: fp32 # Or bf16: the layers outside int8.

# trt
library: auto # Or tensorrt, or tensorrt_rtx.
engine: null # Your own engine file.
workspace_mb: null # A limit on the scratch memory. By default, all that the GPU has.

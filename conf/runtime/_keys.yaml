# Every runtime accepts every key, so one sweep can cover several runtimes.

# torch
compile: false

# torch and trt
cuda_graph: false

# onnx
provider: null # cpu, cuda, tensorrt, or any provider's full name. By default, `device` decides.
provider_options: {}
inter_threads: null # For execution=parallel. By default, as many as `threads`.
spinning: in_run # Or always, or never.
execution: sequential # Or parallel.
optimization: all # Or extended, basic, none.
arena: true
memory_pattern: false
shrink_arena: false

# openvino
float_precision: fp32 # Or bf16. With precision=int8, unquantised layers run in this precision.

# trt
library: auto # Or tensorrt, or tensorrt_rtx.
engine: null # Your own engine file.
workspace_mb: null # A limit on the scratch memory. By default, the GPU's whole memory.

defaults: [evaluate, _self_]

margin: 0.002 # The accepted rise in error: 0.002 or 0.2% is 0.2 points.
budget_s: null # Stop after this many seconds. resume=true continues the search.
max_latency_ms: null # A limit on the 95th percentile of a batch's latency.
max_memory_mb: null # A limit on the peak memory of all shards together, or of one GPU.
format: text

defaults: [evaluate, _self_]

margin: 0.002 # The rise in error that is accepted: 0.002 or 0.2% is 0.2 points.
budget_s: null # Stop after this long. resume=true goes on from there.
max_latency_ms: null # For the 95th percentile of a batch's time.
max_memory_mb: null # For all shards together, or for one GPU.
format: text

"""Which operators a network spends its time in, by each runtime's own profiler."""

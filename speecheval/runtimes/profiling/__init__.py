"""Measure the time that a network spends in each operator, with the runtime's own profiler."""

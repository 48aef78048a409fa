"""Measure time, memory and interference from other processes, and describe the machine."""

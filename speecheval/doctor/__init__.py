"""Find out which runtimes, devices and precisions work on this machine, and why others fail."""

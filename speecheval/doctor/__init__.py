"""Find out what works on this machine, and why the rest does not."""

"""Where a job runs: in this process, in child processes, or through a launcher."""

"""Compare two systems: verdicts, gates, interleaved timing and trace."""

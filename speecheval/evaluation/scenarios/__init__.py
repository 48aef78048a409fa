"""The config group `scenario`: when audio reaches the recognizer, and what is timed."""

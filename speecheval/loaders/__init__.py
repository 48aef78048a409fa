"""Read each checkpoint format into a model."""

"""CTC models."""

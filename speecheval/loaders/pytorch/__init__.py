"""Load the user's own PyTorch modules."""

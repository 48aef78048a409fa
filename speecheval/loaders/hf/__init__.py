"""Load transformers checkpoints."""

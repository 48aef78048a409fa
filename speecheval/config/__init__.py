"""Compose the config with Hydra, check it, and turn it into a typed job and its objects."""

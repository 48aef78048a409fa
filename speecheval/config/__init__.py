"""Hydra composes the config here, and it becomes checked objects."""

"""Readers for the transcript files that other tools write."""

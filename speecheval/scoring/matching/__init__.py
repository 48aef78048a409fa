"""Pair each reference with its hypothesis: by id, by time or by position."""

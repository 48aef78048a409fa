"""The text rules behind the normalisers, replacements and keyword matching."""

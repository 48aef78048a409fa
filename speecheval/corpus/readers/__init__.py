"""The readers of the corpus layouts that `data=` selects, one in each module."""

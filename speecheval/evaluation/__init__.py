"""A model under a runtime over a corpus, from the batch plan to the row."""

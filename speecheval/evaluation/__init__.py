"""Run a model on a corpus, from planning the batches to computing the row of results."""

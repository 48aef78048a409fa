"""Group utterances into batches, pad them, and split long audio."""

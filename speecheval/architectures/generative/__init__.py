"""Speech-to-text models that run through transformers' `generate`."""

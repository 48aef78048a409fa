"""Turn the rows of a manifest or of a Hugging Face data set into utterances."""

seconds: null # For fixed.
buckets: [4, 8, 16, 24] # Upper ends in seconds, for bucket and for TensorRT's profiles.
max_seconds: 40
overflow: auto # Or vad, chunk, error or cut. auto is vad for CTC models and transducers.
chunk_seconds: 30
overlap_seconds: 4
batch_seconds: null # The most padded audio in a batch, which also holds at most batch_size.
round_lengths: null # For longest. By default, on a GPU for models that padding cannot change.

seconds: null # With padding=fixed, the length to which all audio is padded.
buckets: [4, 8, 16, 24] # Upper ends in seconds, for padding=bucket and for TensorRT's profiles.
max_seconds: 40 # Longer audio is handled as overflow says.
overflow: auto # Or vad, chunk, error or cut. auto is vad for CTC models and transducers.
chunk_seconds: 30 # The longest piece into which long audio is split.
overlap_seconds: 4 # The overlap between neighbouring chunks.
batch_seconds: null # Limits the padded audio in a batch. batch_size still applies.
# With padding=longest, round lengths up so that fewer shapes occur. By default this is done on a
# GPU, for models whose output does not depend on padding.
round_lengths: null

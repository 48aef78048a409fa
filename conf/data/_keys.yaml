limit: null # The first so many rows.
sample_size: null # So many utterances, drawn from each speaker in turn.
sample_by: null # Or utterance, so that speakers weigh as in the corpus.
seed: null # Of that sample. By default, 0.
test_set: null # Its name in the row. By default, from its name or path, and its split.
language: null # Its language, for the row and the methods paragraph.
on_error: fail # Or skip.
allow_commands: false

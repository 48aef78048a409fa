limit: null # Use only the first N rows.
sample_size: null # Use a random sample of N utterances, spread evenly over the speakers.
sample_by: null # speaker (the default), or utterance to give each utterance the same chance.
seed: null # The seed of the sample. The default is 0.
test_set: null # The name of the corpus in the results. The default comes from its path and split.
language: null # The language of the corpus. It is only recorded.
on_error: fail # Or skip, to leave out the rows that cannot be used.
allow_commands: false # Whether to run the shell commands in a Kaldi or Lhotse manifest.
track: null # The audio track to use in files that have several, counted from 0.
channel: null # The channel for rows that name none: a number from 0, a letter, left or right.
group_by: null # Join the segments that share this column, speaker or recording, and score them whole.
order_by: null # The column that orders the segments of a group. The default is their start time.
group_text: null # joined (the default), or whole if a row's text is the reference for its whole group.
group_refs: null # A file with a reference for each group.

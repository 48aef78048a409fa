limit: null # The first so many rows.
sample_size: null # So many utterances, drawn from each speaker in turn.
sample_by: null # Or utterance, so that speakers weigh as in the corpus.
seed: null # Of that sample. By default, 0.
test_set: null # Its name in the row. By default, from its name or path, and its split.
language: null # Its language, for the row and the methods paragraph.
on_error: fail # Or skip.
allow_commands: false
track: null # Of a file with several audio tracks, counted from 0.
channel: null # For rows that name none: a number from 0, a letter, left or right.
group_by: null # A column, speaker or recording. Each group of segments is scored whole.
order_by: null # The column that orders a group's segments. By default, their times.
group_text: null # Or whole, where a row's text is the reference for its whole group.
group_refs: null # A file with a reference for each group.

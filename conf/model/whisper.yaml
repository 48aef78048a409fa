name: whisper
_target_: speecheval.models.whisper.WhisperModel
path: openai/whisper-tiny
revision: null
language: null # Detected for each utterance if null.
task: null # transcribe or translate.
implementation: tuned # Or stock: the network as its own library runs it, and a plain export.

name: whisper
_target_: speecheval.models.whisper.WhisperModel
path: openai/whisper-tiny
revision: null
language: null # Detected for each utterance if null.
task: null # transcribe or translate.
decoder: transformers # Or runtime: under the chosen runtime and precision, as the encoder is.
implementation: tuned # Or stock: the network as its own library runs it, and a plain export.

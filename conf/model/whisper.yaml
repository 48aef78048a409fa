name: whisper
_target_: speecheval.loaders.hf.whisper.WhisperModel
path: openai/whisper-tiny
revision: null
adapter: null # A peft adapter: a subfolder of the checkpoint, a folder or a hub id. Or none. By default, the checkpoint's own.
language: null # Detected for each utterance if null.
task: null # transcribe or translate.
decoder: runtime # Under the run's runtime and precision. Or transformers: always in PyTorch and fp32.
implementation: tuned # Or stock: the network as its own library runs it, and a plain export.

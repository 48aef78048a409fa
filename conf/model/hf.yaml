name: hf
_target_: speecheval.loaders.hf.loader.HfModel
path: ???
revision: null
adapter: null # A peft adapter (a subfolder, a folder or a hub id), or none. By default, the checkpoint's own.
trust_remote_code: false
target_lang: null # The language whose adapter an MMS model loads, such as deu.
language: null # For a generative model whose processor takes one. A suite sets it for each test set.
prompt: null # For a generative model that takes an instruction or a context.
implementation: tuned # Or stock, to run and export the network without speecheval's optimisations.

name: hf
_target_: speecheval.models.hf.HfModel
path: ???
revision: null
trust_remote_code: false
target_lang: null # The language whose adapter an MMS model loads, such as deu.
implementation: tuned # Or stock: the network as its own library runs it, and a plain export.

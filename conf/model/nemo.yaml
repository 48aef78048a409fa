name: nemo
_target_: speecheval.loaders.nemo.loader.NemoModel
path: ??? # A .nemo file, a hub id, or a name from NeMo's catalogue.
revision: null
head: null # ctc or transducer. A hybrid model runs its CTC head by default.
allow_pickle: false
trust_remote_code: false
implementation: tuned # Or stock, to run and export the network without speecheval's optimisations.

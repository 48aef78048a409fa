name: custom
_target_: speecheval.loaders.pytorch.loader.CustomModel
path: ??? # A checkpoint, a .safetensors file or a torch.export .pt2 file.
network: {} # Your module's _target_ and its arguments.
vocabulary: ???
blank: null # first, last or an index. Needed if the vocabulary has no blank token.
layout: features_first # [batch, mels, frames]; or frames_first.
subsampling: null # Measured if null.
weights_key: null # The checkpoint's entry that holds the weights.
weights_prefix: "" # A prefix to remove from the weights' names, such as "module.".
allow_pickle: false
implementation: tuned # Or stock, to run and export the network without speecheval's optimisations.

name: onnx
_target_: speecheval.loaders.onnx.loader.OnnxModel
default_runtime: onnx
path: ??? # A folder, an .onnx file or a hub id.
revision: null

# For whatever the graph and its folder do not say:
vocabulary: null
blank: null # first, last or an index.
layout: null # features_first or frames_first.
output: null
subsampling: null
durations: null # A TDT's, such as [0,1,2,3,4].
max_symbols: null # A transducer's most tokens on one frame.
language: null # For Whisper. By default that of the export, or else detected.
task: null

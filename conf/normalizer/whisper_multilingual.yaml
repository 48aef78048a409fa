defaults: [_keys, _self_]

name: whisper_multilingual
function: speecheval.scoring.normalizers.whisper_multilingual

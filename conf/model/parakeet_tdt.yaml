defaults: [hf, _self_]

name: parakeet_tdt
path: nvidia/parakeet-tdt-0.6b-v3

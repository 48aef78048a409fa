# fetch accepts every key of an evaluation.
defaults: [evaluate, _self_]

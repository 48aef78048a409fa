name: greedy
_target_: speecheval.architectures.decoding.Greedy

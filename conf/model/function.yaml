name: function
_target_: ??? # A function from a list of 16 kHz waveforms to a list of texts, or a factory that returns one.
path: null # Passed to the _target_ if it has an argument named path.

name: function
_target_: ??? # A function from a list of 16 kHz waveforms to a list of texts, or what makes one.
path: null # Passed on to it, if it takes a path.

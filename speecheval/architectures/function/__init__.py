"""Any function from waveforms to texts."""

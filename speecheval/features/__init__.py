"""Front ends, which turn waveforms into a network's input features."""

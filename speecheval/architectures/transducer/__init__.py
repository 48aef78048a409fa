"""RNN-T and TDT models."""

"""Load `.nemo` archives."""

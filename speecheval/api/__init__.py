"""The public Python API. Heavy libraries are imported only when a function needs them."""

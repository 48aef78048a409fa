"""Files, tables, the cache and downloads."""

"""The cache's helpers under their names in release 0.1, for model families of users."""

from speecheval.io.cache import cache_directory as shelf
from speecheval.io.cache import cached_folder, cached_value, content_digest

__all__ = ["cached_folder", "cached_value", "content_digest", "shelf"]

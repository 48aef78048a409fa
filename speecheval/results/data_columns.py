"""The columns of results.csv that describe a run's test set, such as its name and split."""

from pathlib import PurePath
from typing import Any

# These readers are named after a storage format, so the test set is named after its path instead.
_LAYOUTS = ("manifest", "kaldi", "stm", "lhotse", "hf", "files")


def data_columns(node: Any, split: str | None = None) -> dict[str, Any]:
    """Return the test set's columns of results.csv, given the `data` section of a config.

    `split` is the split that was actually read, and takes precedence over the config's.
    """
    node = node if isinstance(node, dict) else {}
    name, path = node.get("name"), node.get("path")
    split = split or node.get("split")
    if name in _LAYOUTS and path:
        name = PurePath(str(path)).name or name
    default_name = "/".join(str(part) for part in (name, node.get("subset"), split) if part)
    sample_size = node.get("sample_size")
    return {
        "data_split": split,
        "test_set": node.get("test_set") or default_name or None,
        "language": node.get("language"),
        "data_path": path,
        "data_limit": node.get("limit"),
        "data_sample_size": sample_size,
        "data_seed": (node.get("seed") or 0) if sample_size else None,
        "data_group_by": node.get("group_by"),
    }

"""The columns that say which data a run was asked to take."""

from pathlib import PurePath
from typing import Any

# These name a way to store a corpus, and not the corpus.
_LAYOUTS = ("manifest", "kaldi", "stm", "lhotse", "hf", "files")


def data_columns(node: Any, split: str | None = None) -> dict[str, Any]:
    """Read them off the `data` node of a config. `split` is the one that its reader took."""
    node = node if isinstance(node, dict) else {}
    name, path, split = node.get("name"), node.get("path"), split or node.get("split")
    if name in _LAYOUTS and path:
        name = PurePath(str(path)).name or name
    sample_size = node.get("sample_size")
    return {
        "data_split": split,
        "test_set": node.get("test_set")
        or "/".join(str(part) for part in (name, node.get("subset"), split) if part)
        or None,
        "language": node.get("language"),
        "data_path": path,
        "data_limit": node.get("limit"),
        "data_sample_size": sample_size,
        "data_seed": sample_size and (node.get("seed") or 0),
        "data_group_by": node.get("group_by"),
    }

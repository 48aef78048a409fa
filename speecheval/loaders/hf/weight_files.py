"""Check a transformers checkpoint for extra weight files, which transformers would not load.

An extra file is handled in one of three ways:
- If it may hold the weights that the user meant to evaluate, the checkpoint is refused.
- A copy of the loaded weights, another framework's format or a trainer's state is ignored.
- Any other file gets a warning.
"""

import json
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from speecheval.errors import RequestError
from speecheval.io.cache import cached_value, content_digest, hub_cache_dir
from speecheval.loaders.hf import adapters

if TYPE_CHECKING:
    from torch import Tensor

Relation = Literal["copy", "conflict", "adapter", "unknown"]

_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_NO_PYTORCH_MODEL = re.compile(r"training_args|optimizer|scheduler|scaler|rng_state|ggml|openvino")
_TRAINERS_SNAPSHOT = re.compile(r"(checkpoint-\d+|last-checkpoint)/")
_PUBLISHED_COPY = re.compile(r"(pytorch_)?model([.-](fp16|fp32|bf16|\d+-of-\d+))*\.\w+")
_LANGUAGE_ADAPTER = re.compile(r"adapter\.([^./]+)\.(safetensors|bin)")
_MOST_NAMED = 6


@dataclass(frozen=True)
class Repository:
    """A checkpoint's folder. `commit` is set only if it was downloaded from the hub."""

    name: str
    folder: Path
    commit: str | None = None

    def weight_files(self) -> list[str]:
        """Return the relative path of each PyTorch weight file, downloaded or not."""
        patterns = ["*", "*/*", *(f"*/*/{name}" for name in adapters.WEIGHTS)]
        found = (file for pattern in patterns for file in self.folder.glob(pattern))
        paths = {file.relative_to(self.folder).as_posix() for file in found}
        return sorted(
            path
            for path in paths.union(self._on_the_hub())
            if path.endswith(_SUFFIXES)
            and not path.startswith(".")
            and not _NO_PYTORCH_MODEL.match(Path(path).name)
        )

    def _on_the_hub(self) -> list[str]:
        if not self.commit:
            return []
        from huggingface_hub import get_cached_repo_tree
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        try:
            files = get_cached_repo_tree(self.name, revision=self.commit, cache_dir=hub_cache_dir())
        except CachedRepoTreeNotFoundError:  # Another program fetched the files without the list.
            return []
        return [file.path for file in files]


def check_unread(
    repository: Repository, loaded: Sequence[Path], *, adapter_is_settled: bool
) -> list[str]:
    """Return warnings about the repository's weight files that are not in `loaded`.

    Raise if such a file holds different values for the loaded tensors. Also raise if the file is an
    adapter and `adapter_is_settled` is false. That flag is true when an adapter is already applied,
    or when the user set `model.adapter=none`.
    """
    folder = repository.folder
    unread = [path for path in repository.weight_files() if folder / path not in loaded]
    languages = [path for path in unread if _LANGUAGE_ADAPTER.fullmatch(path)]
    warnings = []
    if languages and not any(_LANGUAGE_ADAPTER.fullmatch(file.name) for file in loaded):
        _require_tokenizers_language(repository, loaded)
        warnings.append(
            f"{repository.name} has adapters for languages ({_listed(languages)}), and none is "
            f"applied: the run uses {loaded[0].name} as it was saved. Set model.target_lang to "
            "choose one."
        )
    relations = {
        path: _relation(repository, path, loaded) for path in unread if path not in languages
    }
    for path, relation in relations.items():
        if relation == "conflict":
            raise RequestError(
                f"{repository.name} holds two different sets of weights: {path} has other values "
                f"than {loaded[0].name}, which would be loaded. Keep only the set to evaluate in "
                "the folder, under transformers' usual file name."
            )
        if relation == "adapter" and not adapter_is_settled:
            raise RequestError(_explain_adapter(repository, path))
    if others := [path for path, relation in relations.items() if relation != "copy"]:
        warnings.append(
            f"{repository.name} holds weights that are not evaluated: {_listed(others)}. The run "
            f"uses {_listed([file.name for file in loaded])}."
        )
    return warnings


def _relation(repository: Repository, path: str, loaded: Sequence[Path]) -> Relation:
    """Classify an unused weight file as "copy", "conflict", "adapter" or "unknown".

    A local file is a copy if its tensors match those of the `loaded` files, and a conflict if they
    differ. A file on the hub is classified by its name alone.
    """
    if _TRAINERS_SNAPSHOT.match(path):
        return "unknown"
    relation: Relation = "unknown"
    if repository.commit and _PUBLISHED_COPY.fullmatch(path):
        relation = "copy"
    elif not repository.commit and "/" not in path:
        relation = _compare(repository.folder / path, loaded)
    if relation == "unknown" and re.search(r"adapter|(?<![a-z])lora", Path(path).name.lower()):
        return "adapter"
    return relation


def _explain_adapter(repository: Repository, path: str) -> str:
    if Path(path).name in adapters.WEIGHTS:
        advice = f"Set model.adapter={Path(path).parent} to apply it"
    else:
        advice = "To apply it, save it with peft's save_pretrained"
    return (
        f"{repository.name} holds an adapter that would be left out: {path}. {advice}. To run the "
        f"base weights alone, set model.adapter={adapters.NO_ADAPTER}."
    )


def _require_tokenizers_language(repository: Repository, loaded: Sequence[Path]) -> None:
    """Refuse an MMS checkpoint whose weights and tokenizer are for different languages."""
    default = None
    with suppress(OSError, ValueError, AttributeError):
        settings = json.loads((repository.folder / "tokenizer_config.json").read_bytes())
        default = settings.get("target_lang")
    own = repository.folder / f"adapter.{default}.safetensors"
    if not repository.commit and _compare(own, loaded) == "conflict":
        raise RequestError(
            f"The tokenizer of {repository.name} is set to {default}, but {loaded[0].name} does "
            f"not hold the weights of {own.name}. Set model.target_lang={default} to apply them."
        )


def _compare(file: Path, loaded: Sequence[Path]) -> Relation:
    """Compare a file's tensors with the loaded tensors of the same names. The result is cached."""
    if not file.is_file():
        return "unknown"

    def compare() -> Relation:
        theirs = _tensors(file)
        ours = {name: read for each in loaded for name, read in _tensors(each).items()}
        shared = theirs.keys() & ours.keys()
        if not all(_agree(theirs[name](), ours[name]()) for name in shared):
            return "conflict"
        if any("lora_" in name for name in theirs.keys() - shared):
            return "adapter"
        # Formats differ in a few names, such as those of tied weights.
        return "copy" if len(shared) > len(theirs) / 2 else "unknown"

    key = ["weight files", content_digest([file]), content_digest(loaded)]
    relation: Relation = cached_value("modules", key, compare)
    return relation


def _tensors(file: Path) -> Mapping[str, Callable[[], "Tensor"]]:
    """Map the name of each tensor in a weight file to a function that reads the tensor.

    The mapping is empty if the file cannot be read as weights.
    """
    import torch
    from safetensors import safe_open

    try:
        if file.suffix == ".safetensors":
            opened = safe_open(file, "pt")
            return {name: partial(opened.get_tensor, name) for name in opened.keys()}  # noqa: SIM118
        stored = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        return {name: each.detach for name, each in stored.items() if torch.is_tensor(each)}
    except Exception:  # The file may be anything, such as a language model or a Git LFS pointer.
        return {}


def _agree(first: "Tensor", second: "Tensor") -> bool:
    """Tell whether two tensors differ by no more than the rounding of the coarser dtype."""
    import torch

    if not (first.is_floating_point() and second.is_floating_point()):
        return True  # Counters, and quantised weights, cannot be compared.
    limits = max(torch.finfo(first.dtype), torch.finfo(second.dtype), key=lambda each: each.eps)
    return first.shape == second.shape and torch.allclose(
        first.float(),
        second.float(),
        rtol=limits.eps,
        atol=torch.finfo(torch.float16).tiny * torch.finfo(torch.float16).eps,
        equal_nan=True,
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more

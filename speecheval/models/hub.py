"""A transformers checkpoint on disk: the user's folder, or a download from the hub."""

import glob
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, first_line
from speecheval.io.cache import content_digest
from speecheval.io.files import compute_digest
from speecheval.models.snapshots import download, matching

_SETTINGS = ["*.json", "*.txt", "*.model", "chat_template.jinja", "adapter_model.safetensors"]
_WEIGHTS = (
    ["model.safetensors", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*-of-*.bin"],
)
# A checkpoint has one file of each kind besides its weights.
_PARTS = (
    ["config.json"],
    ["preprocessor_config.json", "processor_config.json"],
    ["tokenizer.json", "vocab.json", "vocab.txt", "tekken.json", "*.model"],
)
# Weights that only training uses, which checkpoints often leave out.
_TRAINING_ONLY = ("masked_spec_embed",)


@dataclass(frozen=True)
class Checkpoint:
    """`digest` names `files`, which are the weights and the settings."""

    folder: Path
    files: tuple[Path, ...]
    digest: str
    config: dict[str, Any]
    revision: str | None
    trust_remote_code: bool
    target_lang: str | None = None

    def load(self, class_name: str | type, **options: Any) -> Any:
        """Call `from_pretrained` of one of transformers' classes, quietly and with no network."""
        with _quiet_transformers() as transformers:
            try:
                own: Any = class_name
                return (
                    getattr(transformers, own) if isinstance(own, str) else own
                ).from_pretrained(
                    self.folder,
                    local_files_only=True,
                    trust_remote_code=self.trust_remote_code,
                    **options,
                )
            except Exception as error:  # A damaged folder can fail in any way at all.
                raise RequestError(self.explain(getattr(own, "__name__", own), error)) from error

    def load_weights(self, class_name: str | type, **options: Any) -> Any:
        """Load the model, by default in fp32 whatever type its configuration names."""
        import torch

        options = {"dtype": torch.float32} | options
        model, report = self.load(
            class_name, weights_only=True, output_loading_info=True, **options
        )
        if missing := sorted(k for k in report["missing_keys"] if not k.endswith(_TRAINING_ONLY)):
            raise RequestError(
                f"{self.folder} lacks weights that would be left random: {', '.join(missing[:4])}. "
                "A checkpoint that was only pretrained has no head; use a fine-tuned one."
            )
        if self.target_lang:
            with _quiet_transformers():
                model.load_adapter(self.target_lang, local_files_only=True)
        return model.eval().requires_grad_(False)

    def require_parts(self) -> None:
        """Without its files, transformers would make up an empty tokenizer."""
        if lacking := lacking_part(self.folder):
            raise RequestError(
                f"{self.folder} has no {' or '.join(lacking)}. Save the model's processor in the "
                "same folder, with its save_pretrained."
            )

    def explain(self, class_name: str, error: Exception) -> str:
        if "trust_remote_code" in str(error):
            return (
                f"{self.folder} needs its own Python code to load. "
                "If you trust it, set model.trust_remote_code=true."
            )
        if "weights_only" in str(error):
            return (
                f"{self.folder} holds pickled objects as well as weights, and loading those can "
                "run code. Save the model again as safetensors."
            )
        return f"transformers' {class_name} cannot load {self.folder}: {first_line(error)}"


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    with quiet_libraries():
        import transformers

        had_bars = transformers.logging.is_progress_bar_enabled()
        transformers.logging.disable_progress_bar()
        try:
            yield transformers
        finally:
            if had_bars:
                transformers.logging.enable_progress_bar()


def find_checkpoint(
    path: str,
    revision: str | None,
    *,
    trust_remote_code: bool = False,
    advice: str = "",
    target_lang: str | None = None,
) -> Checkpoint:
    """Find a folder or a hub id. `advice` ends the message if the hub does not deliver."""
    folder, commit = Path(path).expanduser(), None
    code = ["*.py"] if trust_remote_code else []
    adapter = [f"adapter.{glob.escape(target_lang)}.safetensors"] if target_lang else []

    def lacking(cached: Path) -> list[str]:
        return _lacking_files(cached) + [name for name in adapter if not matching(cached, [name])]

    if not folder.exists():
        settings = _SETTINGS + code + adapter
        folder = download(path, revision, settings, _WEIGHTS, advice, lacking=lacking)
        commit = folder.name
    elif revision:
        raise RequestError(f"model.revision applies to a hub id, and {path} is on this disk.")
    config = _read_config(path, folder)
    weights = next(filter(None, (matching(folder, choice) for choice in _WEIGHTS)), None)
    if not weights:
        raise RequestError(f"{path} has no model.safetensors and no pytorch_model.bin.")
    files = (*weights, *matching(folder, _SETTINGS + code))
    if adapter:
        if not (found := matching(folder, adapter)):
            raise RequestError(
                f"model.target_lang={target_lang} needs {adapter[0]}, which {path} lacks. MMS "
                "names its languages by ISO 639-3, such as deu."
            )
        files = (*files, *found)
    digest = (
        compute_digest([content_digest(files), target_lang]) if adapter else content_digest(files)
    )
    return Checkpoint(folder, files, digest, config, commit, trust_remote_code, target_lang)


def find_settings(folder: Path) -> Checkpoint:
    """Return a folder that has a checkpoint's settings, and whose weights are in graphs."""
    files = tuple(matching(folder, _SETTINGS))
    return Checkpoint(
        folder, files, content_digest(files), _read_config(folder, folder), None, False
    )


def _read_config(path: object, folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise RequestError(
            f"{path} is no transformers checkpoint: it needs a readable config.json in a folder."
        ) from error


def lacking_part(folder: Path) -> list[str] | None:
    return next((names for names in _PARTS if not matching(folder, names)), None)


def _lacking_files(folder: Path) -> list[str]:
    """Name the files without which transformers would fail, or would quietly take its defaults."""
    lacking = [" or ".join(names) for names in _PARTS if not matching(folder, names)]
    needed = ["tokenizer_config.json"]
    with suppress(OSError, ValueError, AttributeError):
        if json.loads((folder / "config.json").read_bytes()).get("model_type") == "whisper":
            needed += ["generation_config.json"]
            needed += ["merges.txt", "added_tokens.json"] * (
                not (folder / "tokenizer.json").is_file()
            )
    for shard in matching(folder, [choice[1] for choice in _WEIGHTS])[:1]:
        stem, _, _, total = shard.stem.split("-")
        needed += [f"{stem}{shard.suffix}.index.json"]
        needed += [
            f"{stem}-{n:0{len(total)}}-of-{total}{shard.suffix}" for n in range(1, int(total) + 1)
        ]
    return lacking + [name for name in needed if not (folder / name).is_file()]

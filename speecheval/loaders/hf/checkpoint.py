"""Load a transformers checkpoint, and refuse it if any weight is missing or left over."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, first_line
from speecheval.io.cache import content_digest
from speecheval.loaders.hf.adapters import Adapter
from speecheval.loaders.snapshots import matching

# Besides its weights, a checkpoint needs one file from each of these lists.
_PARTS = (
    ["config.json"],
    ["preprocessor_config.json", "processor_config.json"],
    ["tokenizer.json", "vocab.json", "vocab.txt", "tekken.json", "*.model"],
)
# A weight that only training uses, which checkpoints often leave out.
_TRAINING_ONLY = "masked_spec_embed"
# Tensors that may be left unused: the pretraining heads, and buffers that the model recomputes.
_HARMLESS_EXTRA = re.compile(
    r"(^|\.)(masked_spec_embed|quantizer|project_q|project_hid|label_embeddings_concat"
    r"|position_ids|inv_freq|num_batches_tracked)($|\.)"
)


@dataclass(frozen=True)
class Checkpoint:
    """The files of a transformers model: its weights, its settings and any adapter.

    - `folder` is the folder that transformers reads. It may be a cache folder of symlinks.
    - `origin` is the user's `model.path`, which messages show in place of such a cache folder.
    - `digest` is a hash of all `files`.
    """

    folder: Path
    files: tuple[Path, ...]
    digest: str
    config: dict[str, Any]
    revision: str | None = None
    trust_remote_code: bool = False
    target_lang: str | None = None
    adapter: Adapter | None = None
    origin: str | None = None

    @property
    def name(self) -> str:
        return self.origin or str(self.folder)

    @property
    def digest_without_language(self) -> str:
        """A hash of the files that all languages share, which leaves out MMS's adapter."""
        adapter = f"adapter.{self.target_lang}.safetensors"
        return content_digest(file for file in self.files if file.name != adapter)

    def load(self, class_name: str | type, **options: Any) -> Any:
        """Call `from_pretrained` on one of transformers' classes, offline and without logging."""
        with _quiet_transformers() as transformers:
            try:
                loader: Any = (
                    getattr(transformers, class_name) if isinstance(class_name, str) else class_name
                )
                return loader.from_pretrained(
                    self.folder,
                    local_files_only=True,
                    trust_remote_code=self.trust_remote_code,
                    **options,
                )
            except Exception as error:  # A damaged folder can fail in any way at all.
                name = class_name if isinstance(class_name, str) else class_name.__name__
                raise RequestError(self.explain(name, error)) from error

    def load_weights(self, class_name: str | type, dtype: Any = "float32", **changes: Any) -> Any:
        """Load the model and merge its adapter. The dtype in the checkpoint's config is ignored.

        `changes` overrides the config, for example `encoder_layers=0` to leave out layers.
        """
        model = self._load_base(class_name, dtype, changes)
        if self.adapter and changes:
            # Merge into the whole model first, so that every tensor of the adapter is checked.
            merged = self.load_weights(class_name, dtype).state_dict()
            model.load_state_dict({key: merged[key] for key in model.state_dict()}, assign=True)
        elif self.adapter:
            model = self.adapter.merge_into(model)
        return model.eval().requires_grad_(False)

    def _load_base(self, class_name: str | type, dtype: Any, changes: Mapping[str, Any]) -> Any:
        model, report = self.load(
            class_name,
            dtype=dtype,
            weights_only=True,
            output_loading_info=True,
            ignore_mismatched_sizes=bool(self.adapter),  # An adapter may resize the head.
            **changes,
        )
        missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        missing = {key for key in missing if not key.endswith(_TRAINING_ONLY)}
        if missing and self.adapter:
            missing -= self.adapter.tensor_names()
        if missing:
            raise RequestError(
                f"{self.name} lacks weights that would be left random: {_first(missing)}. "
                "A checkpoint that was only pretrained has no head; use a fine-tuned one."
            )
        extra = {key for key in report["unexpected_keys"] if not _HARMLESS_EXTRA.search(key)}
        if extra and not changes:
            raise RequestError(
                f"{self.name} holds weights that its {type(model).__name__} has no place for, and "
                f"that would be left out: {_first(extra)}. Check its config.json. If the model "
                "does not need them, load it with transformers and save it again."
            )
        if self.target_lang:
            with _quiet_transformers():
                model.load_adapter(self.target_lang, local_files_only=True)
        return model

    def require_parts(self) -> None:
        """Raise if a config or processor file is missing, since transformers would use defaults."""
        if lacking := lacking_parts(self.folder):
            raise RequestError(
                f"{self.name} has no {lacking[0]}. Save the model's processor in the "
                "same folder, with its save_pretrained."
            )

    def explain(self, class_name: str, error: Exception) -> str:
        if "trust_remote_code" in str(error):
            return (
                f"{self.name} needs its own Python code to load. "
                "If you trust it, set model.trust_remote_code=true."
            )
        if "weights_only" in str(error):
            return (
                f"{self.name} holds pickled objects as well as weights, and loading those can "
                "run code. Save the model again as safetensors."
            )
        return f"transformers' {class_name} cannot load {self.name}: {first_line(error)}"


def lacking_parts(folder: Path) -> list[str]:
    """Return the config, feature extractor and tokenizer files that a folder is missing.

    Where any one of several files would do, the entry reads "a or b".
    """
    return [" or ".join(names) for names in _PARTS if not matching(folder, names)]


def _first(keys: set[str]) -> str:
    return ", ".join(sorted(keys)[:4])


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

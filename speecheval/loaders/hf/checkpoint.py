"""Loading a transformers checkpoint, with every one of its weights accounted for."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, first_line
from speecheval.loaders.hf.adapters import Adapter
from speecheval.loaders.snapshots import matching

# A checkpoint has one file of each kind besides its weights.
PARTS = (
    ["config.json"],
    ["preprocessor_config.json", "processor_config.json"],
    ["tokenizer.json", "vocab.json", "vocab.txt", "tekken.json", "*.model"],
)
# A weight that only training uses, which checkpoints often leave out.
_TRAINING_ONLY = "masked_spec_embed"
# What a checkpoint may hold beyond its model: the heads of pretraining, and computed buffers.
_HARMLESS_EXTRA = re.compile(
    r"(^|\.)(masked_spec_embed|quantizer|project_q|project_hid|label_embeddings_concat"
    r"|position_ids|inv_freq|num_batches_tracked)($|\.)"
)


@dataclass(frozen=True)
class Checkpoint:
    """A model's files. `digest` names `files`, which are the weights, the settings and any adapter.

    `folder` is what transformers reads. If it holds only links, `origin` is the user's model.path.
    """

    folder: Path
    files: tuple[Path, ...]
    digest: str
    config: dict[str, Any]
    revision: str | None
    trust_remote_code: bool
    target_lang: str | None = None
    adapter: Adapter | None = None
    origin: str | None = None

    @property
    def name(self) -> str:
        return self.origin or str(self.folder)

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

    def load_weights(self, class_name: str | type, dtype: Any = "float32", **changes: Any) -> Any:
        """Load the model with its adapter, by default in fp32 whatever type its config names.

        `changes` to the config may leave out layers, such as `encoder_layers=0`.
        """
        model = self._load_base(class_name, dtype, changes)
        if self.adapter and changes:
            # The adapter is checked against the whole model, so that no tensor of it goes astray.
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
            ignore_mismatched_sizes=bool(self.adapter),  # It may bring a head of another size.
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
        """Refuse a folder without its processor, for which transformers would make one up."""
        if lacking := lacking_part(self.folder):
            raise RequestError(
                f"{self.name} has no {' or '.join(lacking)}. Save the model's processor in the "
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


def lacking_part(folder: Path) -> list[str] | None:
    return next((names for names in PARTS if not matching(folder, names)), None)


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

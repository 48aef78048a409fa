"""Read an adapter saved by peft, and merge it into the base model's weights.

The merged model has the base architecture, so it is optimised, exported and quantised as usual.
"""

import importlib.util
import json
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.console import counted, quiet_libraries
from speecheval.errors import (
    RequestError,
    UnsupportedError,
    first_line,
    import_extra,
    install_command,
)

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
FILES = (CONFIG, *WEIGHTS)
# The value of model.adapter that runs the base weights alone.
NO_ADAPTER = "none"
# The methods whose merged model is tested against peft's own forward pass. LORA includes DoRA.
METHODS = ("LORA", "ADALORA", "LOHA", "LOKR", "IA3")


@dataclass(frozen=True)
class Adapter:
    """A peft adapter on disk. `name` appears in messages, and `settings` is adapter_config.json."""

    name: str
    folder: Path
    weights: Path
    settings: dict[str, Any]

    @property
    def files(self) -> tuple[Path, Path]:
        return self.folder / CONFIG, self.weights

    def base(self) -> str:
        """Return the folder or the hub id of the model that the adapter was trained on."""
        named = str(self.settings.get("base_model_name_or_path") or "")
        if not named:
            raise RequestError(f"The {CONFIG} of {self.name} names no base model.")
        # A relative path refers to the working folder of the training run, which may have differed.
        beside = self.folder / named
        return str(beside) if not Path(named).exists() and beside.is_dir() else named

    def merge_into(self, model: Any) -> Any:
        """Return a transformers model with this adapter merged into its weights."""
        peft = import_extra("peft", "peft", f"The adapter {self.name}")
        try:
            with quiet_libraries():
                config = peft.PeftConfig.from_peft_type(**self.settings)
                self._require_known_settings(config.to_dict())
                # Use the plain PeftModel: peft's classes for text tasks do not fit speech models.
                adapted = peft.PeftModel(model, config)
                report = adapted.load_adapter(str(self.folder), "default", torch_device="cpu")
                self._require_fit(report.missing_keys, report.unexpected_keys)
                _untie_weights(model)
                return adapted.merge_and_unload(safe_merge=True)
        except RequestError:
            raise
        except Exception as error:  # A damaged or foreign adapter can fail in any way at all.
            cause = textwrap.shorten(str(error), 500, placeholder=" ...")
            raise RequestError(
                f"peft cannot apply the adapter {self.name} to this {type(model).__name__}: {cause}"
            ) from error

    def tensor_names(self) -> set[str]:
        """Return the names of the adapter's tensors, which may include a whole new head."""
        peft = import_extra("peft", "peft", f"The adapter {self.name}")
        try:
            stored = peft.load_peft_weights(str(self.folder), device="cpu")
        except Exception as error:  # A damaged file can fail in any way at all.
            raise RequestError(f"Cannot read {self.weights}: {first_line(error)}") from error
        return {key.removeprefix("base_model.model.").replace(".base_layer", "") for key in stored}

    def _require_fit(self, missing: Collection[str], unexpected: Collection[str]) -> None:
        """Refuse an adapter that was only partly loaded. peft itself would only warn."""
        # With bias="all", peft saves the bias of a retrained layer a second time, under this name.
        unused = [key for key in unexpected if not key.endswith(".modules_to_save.bias")]
        for problem, keys in (("lacks", missing), ("has no layer for", unused)):
            if keys:
                raise RequestError(
                    f"The adapter {self.name} does not fit its base and its {CONFIG}: it {problem} "
                    f"{counted(len(keys), 'tensor')}, such as {min(keys)}."
                )

    def _require_known_settings(self, known: Collection[str]) -> None:
        """Refuse an adapter with a setting that the installed peft is too old to apply.

        peft itself would drop the setting with only a warning.
        """
        if unknown := [key for key, value in self.settings.items() if value and key not in known]:
            raise RequestError(
                f"The adapter {self.name} sets {', '.join(unknown)}, which the installed peft does "
                "not know. Upgrade peft."
            )


def read_adapter(name: str, folder: Path) -> Adapter | None:
    """Return the adapter in a folder, or None if there is none. Raise if it cannot be applied."""
    weights = next((folder / file for file in WEIGHTS if (folder / file).is_file()), None)
    has_config = (folder / CONFIG).is_file()
    if not weights and not has_config:
        return None
    if not weights or not has_config:
        missing = WEIGHTS[0] if has_config else CONFIG
        raise RequestError(
            f"{name} holds part of an adapter, and lacks its {missing}. Add that file, or set "
            f"model.adapter={NO_ADAPTER} to run without the adapter."
        )
    try:
        settings = dict(json.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError) as error:
        raise RequestError(f"{folder / CONFIG} is not a JSON object: {error}.") from error
    method = settings.get("peft_type")
    if method not in METHODS:
        raise RequestError(
            f"The adapter {name} has peft_type={method}, and speecheval applies only "
            f"{', '.join(METHODS)}. Merge the adapter with peft and save the model, or wrap it as "
            "model=function."
        )
    # Do not import peft here: the import is slow, and a cached export does not need it.
    if importlib.util.find_spec("peft") is None:
        raise UnsupportedError(
            f"{name} has a {method} adapter, which needs the 'peft' extra. "
            f"Run: {install_command('peft')}"
        )
    return Adapter(name, folder, weights, settings)


def _untie_weights(model: Any) -> None:
    """Give each layer its own copy of a shared weight.

    Otherwise, merging an adapter into Whisper's output layer would change its embedding too.
    """
    import torch

    seen = set()
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if id(weight) in seen:
                setattr(module, name, torch.nn.Parameter(weight.detach().clone()))
            seen.add(id(weight))

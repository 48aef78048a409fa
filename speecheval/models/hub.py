"""A transformers checkpoint on disk: the user's folder, or a download from the hub."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from speecheval.console import log, quiet_libraries
from speecheval.errors import RequestError, first_line
from speecheval.io.cache import content_digest, hub_cache_dir

_SETTINGS = ["*.json", "*.txt", "*.model"]
_WEIGHTS = (
    ["model.safetensors", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*-of-*.bin"],
)
# A checkpoint has one file of each kind besides its weights.
_PARTS = (
    ["config.json"],
    ["preprocessor_config.json", "processor_config.json"],
    ["tokenizer.json", "vocab.json", "vocab.txt", "*.model"],
)
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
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

    def load(self, class_name: str, **options: Any) -> Any:
        """Call `from_pretrained` of one of transformers' classes, quietly and with no network."""
        with _quiet_transformers() as transformers:
            try:
                return getattr(transformers, class_name).from_pretrained(
                    self.folder,
                    local_files_only=True,
                    trust_remote_code=self.trust_remote_code,
                    **options,
                )
            except Exception as error:  # A damaged folder can fail in any way at all.
                raise RequestError(self.explain(class_name, error)) from error

    def load_weights(self, class_name: str) -> Any:
        """Load the model in fp32, whatever type its configuration names."""
        import torch

        model, report = self.load(
            class_name, dtype=torch.float32, weights_only=True, output_loading_info=True
        )
        if missing := sorted(k for k in report["missing_keys"] if not k.endswith(_TRAINING_ONLY)):
            raise RequestError(
                f"{self.folder} lacks weights that would be left random: {', '.join(missing[:4])}. "
                "A checkpoint that was only pretrained has no head; use a fine-tuned one."
            )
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
    path: str, revision: str | None, *, trust_remote_code: bool = False, advice: str = ""
) -> Checkpoint:
    """Find a folder or a hub id. `advice` ends the message if the hub does not deliver."""
    folder, commit = Path(path).expanduser(), None
    code = ["*.py"] if trust_remote_code else []
    if not folder.exists():
        folder = download(path, revision, _SETTINGS + code, _WEIGHTS, advice, parts=_PARTS)
        commit = folder.name
    elif revision:
        raise RequestError(f"model.revision applies to a hub id, and {path} is on this disk.")
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise RequestError(
            f"{path} is no transformers checkpoint: it needs a readable config.json in a folder."
        ) from error
    weights = next(filter(None, (_matching(folder, choice) for choice in _WEIGHTS)), None)
    if not weights:
        raise RequestError(f"{path} has no model.safetensors and no pytorch_model.bin.")
    files = (*weights, *_matching(folder, _SETTINGS + code))
    return Checkpoint(folder, files, content_digest(files), config, commit, trust_remote_code)


def lacking_part(folder: Path, parts: Sequence[list[str]] = _PARTS) -> list[str] | None:
    return next((names for names in parts if not _matching(folder, names)), None)


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())


def download(
    repo: str,
    revision: str | None,
    settings: list[str],
    weights: Sequence[list[str]],
    advice: str = "",
    *,
    parts: Sequence[list[str]] = (),
) -> Path:
    """Fetch the settings and the first kind of weights that the repository has.

    A copy in the hub's cache that has the weights and all `parts` is taken without asking the
    hub, so a sweep stays on one commit and a machine with no network does not wait.
    """
    if not _HUB_ID.fullmatch(repo):
        raise RequestError(f"model.path={repo} does not exist, and is no hub id such as org/name.")
    for choice in weights:
        with suppress(OSError, ValueError):
            folder = _snapshot(repo, revision, settings + choice, local=True)
            if not lacking_part(folder, [choice, *parts]):
                return folder
    log.info("Fetching %s from the hub", repo)
    for choice in weights:
        try:
            folder = _snapshot(repo, revision, settings + choice, local=False)
        except Exception as error:  # The hub's client raises its HTTP library's errors too.
            raise HubError(f"{_why_not(repo, error)} {advice}".strip()) from error
        if _matching(folder, choice):
            return folder
    names = " or ".join(choice[0] for choice in weights)
    raise HubError(f"The hub gave no {names} for {repo}. {advice}".strip())


def _snapshot(repo: str, revision: str | None, patterns: list[str], *, local: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """Draws on a terminal, and stays out of logs and pipes."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": None, "leave": False})

    with quiet_libraries():
        folder = snapshot_download(
            repo,
            revision=revision,
            cache_dir=hub_cache_dir(),
            allow_patterns=patterns,
            # The hub's * crosses folders.
            ignore_patterns=None if any("/" in pattern for pattern in patterns) else "*/*",
            local_files_only=local,
            tqdm_class=Bar,
        )
    return Path(folder)


class HubError(RequestError):
    """The hub refused a model, or could not be reached."""


def _why_not(repo: str, error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                return f"The hub cannot serve {repo} now (HTTP {status}). Try again later."
            return (
                f"The hub refused {repo} (HTTP {status}), and no folder has that name. Check the "
                "name and model.revision; for a gated or private model, run `hf auth login`."
            )
        cause = cause.__cause__
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot store {repo} from the hub: {error.strerror}."
    return (
        f"The hub is offline or out of reach, and {repo} is not in its cache "
        f"({type(error).__name__}). Connect once, or give a folder as model.path."
    )

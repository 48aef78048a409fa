"""Find the files of a transformers checkpoint, in the user's folder or on the hub."""

import fnmatch
import glob
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.cache import cached_folder, content_digest
from speecheval.io.files import compute_digest
from speecheval.loaders.hf import adapters
from speecheval.loaders.hf.adapters import Adapter, read_adapter
from speecheval.loaders.hf.checkpoint import Checkpoint, lacking_parts
from speecheval.loaders.hf.weight_files import Repository, check_unread
from speecheval.loaders.onnx.sherpa_whisper import require_no_sherpa_whisper
from speecheval.loaders.snapshots import download, matching

_SETTINGS = ["*.json", "*.txt", "*.model", "chat_template.jinja"]
_WEIGHTS = (
    ["model.safetensors", "model-*-of-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*-of-*.bin"],
)
_ADAPTER_WEIGHTS = tuple([name] for name in adapters.WEIGHTS)
# Groups of files that belong together. If an adapter has its own front end or vocabulary, none of
# the base model's files in that group are used.
_FRONT_END = {"preprocessor_config.json", "processor_config.json"}
_VOCABULARY = {"tokenizer.json", "vocab.json", "vocab.txt", "tekken.json", "tokenizer.model"}
_TOKENIZER = {*_VOCABULARY, "merges.txt", "added_tokens.json", "special_tokens_map.json"}


def find_checkpoint(
    path: str,
    revision: str | None,
    *,
    trust_remote_code: bool = False,
    advice: str = "",
    target_lang: str | None = None,
    adapter: str | None = None,
    quiet: bool = False,
) -> Checkpoint:
    """Find the checkpoint in a folder or under a hub id, together with any adapter.

    `advice` is added to the error if the download fails. `quiet` turns off the messages about which
    weights are used, for a checkpoint that is only being inspected.
    """
    settings = [*_SETTINGS, "*.py"] if trust_remote_code else _SETTINGS
    language = [f"adapter.{glob.escape(target_lang)}.safetensors"] if target_lang else []
    given = base = _fetch(path, revision, settings=settings, language=language, advice=advice)
    chosen = _choose_adapter(given, adapter, settings)
    warnings = []
    if chosen and chosen.folder.is_relative_to(given.folder) and not _base_weights(given.folder):
        base = _fetch_base(chosen, settings, language)
        warnings += check_unread(given, [chosen.weights], adapter_is_settled=True)
    elif chosen and chosen.folder != given.folder:
        separate = Repository(chosen.name, chosen.folder)
        warnings += check_unread(separate, [chosen.weights], adapter_is_settled=True)
    config = _read_config(base.name, base.folder)
    weights = _base_weights(base.folder)
    if not weights:
        raise RequestError(f"{base.name} has no model.safetensors and no pytorch_model.bin.")
    language_files = matching(base.folder, language)
    if language and not language_files:
        raise RequestError(
            f"model.target_lang={target_lang} needs {language[0]}, which {base.name} lacks. MMS "
            "names its languages by ISO 639-3, such as deu."
        )
    loaded = _loaded_weights(base.folder, config) or weights
    applied = [chosen.weights] if chosen else []
    warnings += check_unread(
        base, [*loaded, *language_files, *applied], adapter_is_settled=bool(chosen or adapter)
    )
    if not quiet:
        for warning in warnings:
            log.warning("%s", warning)
        if chosen:
            log.info("Applying the adapter %s to %s", chosen.name, base.name)
    settings_files = _settings(base.folder, settings, chosen)
    files = tuple(dict.fromkeys([*weights, *loaded, *settings_files, *language_files]))
    digest = content_digest(files)
    if target_lang:
        digest = compute_digest([digest, target_lang])
    checkpoint = Checkpoint(
        folder=base.folder,
        files=files,
        digest=digest,
        config=config,
        revision=given.commit,
        trust_remote_code=trust_remote_code,
        target_lang=target_lang,
    )
    if chosen:
        return _with_adapter(_linked(checkpoint, path), chosen)
    return _linked(checkpoint, path) if (base.folder / adapters.CONFIG).is_file() else checkpoint


def _fetch(
    path: str, revision: str | None, *, settings: list[str], language: list[str], advice: str = ""
) -> Repository:
    """Return the local folder `path`, or download `path` as a hub id if no such folder exists."""
    folder = Path(path).expanduser()
    if folder.exists():
        if revision:
            raise RequestError(f"model.revision applies to a hub id, and {path} is on this disk.")
        return Repository(path, folder)

    def lacking(cached: Path) -> list[str]:
        names = []
        if _base_weights(cached):
            names += _lacking_files(cached)
            names += [name for name in language if not matching(cached, [name])]
        if matching(cached, adapters.FILES):
            parts = ([adapters.CONFIG], adapters.WEIGHTS)
            names += [part[0] for part in parts if not matching(cached, part)]
        return names

    patterns = [*settings, *language, *adapters.WEIGHTS]
    fetch = partial(download, path, settings=patterns, advice=advice, lacking=lacking)
    folder = fetch(revision, weights=(*_WEIGHTS, *_ADAPTER_WEIGHTS))
    repository = Repository(path, folder, folder.name)
    base_patterns = [pattern for choice in _WEIGHTS for pattern in choice]
    listed = repository.weight_files()
    if not _base_weights(folder) and any(fnmatch.filter(listed, each) for each in base_patterns):
        # An earlier download stopped after the adapter, before it reached the base weights.
        fetch(repository.commit, weights=_WEIGHTS)
    return repository


def _choose_adapter(given: Repository, asked: str | None, settings: list[str]) -> Adapter | None:
    """Return the adapter `asked` (the user's model.adapter), or else any adapter in `given`."""
    if not asked:
        return read_adapter(given.name, given.folder)
    if asked == adapters.NO_ADAPTER:
        return None
    subfolder = Path(asked).as_posix()
    if any(f"{subfolder}/{name}" in given.weight_files() for name in adapters.WEIGHTS):
        if given.commit:
            patterns = [f"{glob.escape(subfolder)}/{each}" for each in settings]
            choices = [[f"{glob.escape(subfolder)}/{name}"] for name in adapters.WEIGHTS]
            download(given.name, given.commit, settings=patterns, weights=choices)
        folder = given.folder / subfolder
    else:
        try:
            folder = _fetch(asked, None, settings=settings, language=[]).folder
        except RequestError as error:
            raise RequestError(f"Cannot find model.adapter={asked}. {error}") from error
    adapter = read_adapter(asked, folder)
    if adapter is None:
        raise RequestError(f"model.adapter={asked} is not a folder with an {adapters.CONFIG}.")
    return adapter


def _fetch_base(adapter: Adapter, settings: list[str], language: list[str]) -> Repository:
    """Fetch an adapter's base model, at the revision in the adapter's config."""
    advice = f"Give the base as model.path, and set model.adapter={adapter.name}."
    try:
        name = adapter.base()
        is_local = Path(name).expanduser().exists()
        revision = None if is_local else adapter.settings.get("revision")
        base = _fetch(name, revision, settings=settings, language=language)
    except RequestError as error:
        # Keep the error's class, so that a failure of the hub is still a HubError.
        raise type(error)(f"Cannot find the base of {adapter.name}. {error} {advice}") from error
    if matching(base.folder, adapters.FILES):
        raise RequestError(
            f"The base of {adapter.name} is {name}, which has an adapter of its own. {advice}"
        )
    return base


def _base_weights(folder: Path) -> list[Path]:
    return next(filter(None, (matching(folder, choice) for choice in _WEIGHTS)), [])


def _loaded_weights(folder: Path, config: dict[str, Any]) -> list[Path]:
    """Return the weight files that transformers will choose to load from a folder."""
    names = [f"{choice[0]}{ending}" for choice in _WEIGHTS for ending in ("", ".index.json")]
    if config.get("transformers_weights"):
        names = [str(config["transformers_weights"])]
    file = next((folder / name for name in names if (folder / name).is_file()), None)
    if file is None:
        return []
    if file.suffix != ".json":
        return [file]
    # transformers reports a damaged index when it loads the model.
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        shards = sorted(set(json.loads(file.read_bytes())["weight_map"].values()))
        return [folder / name for name in shards if (folder / name).is_file()]
    return []


def _settings(folder: Path, patterns: Sequence[str], adapter: Adapter | None) -> list[Path]:
    """Return the config, feature extractor and tokenizer files of a checkpoint.

    Files saved beside an adapter replace those of the base model.
    """
    files = {file.name: file for file in matching(folder, patterns)}
    if adapter:
        own = {file.name: file for file in matching(adapter.folder, patterns)}
        replaced = _FRONT_END if own.keys() & _FRONT_END else set()
        if own.keys() & _VOCABULARY:
            replaced = replaced | _TOKENIZER
        files = {name: file for name, file in files.items() if name not in replaced} | own
    return [files[name] for name in sorted(files) if name != adapters.CONFIG]


def _linked(checkpoint: Checkpoint, name: str) -> Checkpoint:
    """Symlink the checkpoint's files into a cache folder, and return a Checkpoint for that folder.

    transformers reads a single folder, and applies any adapter that it finds there. So the folder
    must hold all of the checkpoint's files and nothing else.
    """
    targets = [file.absolute() for file in checkpoint.files]

    def link(folder: Path) -> None:
        for target in targets:
            (folder / target.name).symlink_to(target)

    folder = cached_folder("links", [checkpoint.digest, *map(str, targets)], link)
    return replace(checkpoint, folder=folder, config=_read_config(name, folder), origin=name)


def _with_adapter(checkpoint: Checkpoint, adapter: Adapter) -> Checkpoint:
    digest = compute_digest([checkpoint.digest, "adapter", content_digest(adapter.files)])
    files = (*checkpoint.files, *adapter.files)
    return replace(checkpoint, files=files, digest=digest, adapter=adapter)


def find_settings(folder: Path, patterns: Sequence[str] = _SETTINGS) -> Checkpoint:
    """Return a checkpoint with settings but no weights, for a folder of ONNX graphs."""
    files = tuple(matching(folder, patterns))
    config = _read_config(folder, folder)
    return Checkpoint(folder=folder, files=files, digest=content_digest(files), config=config)


def _read_config(path: object, folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        require_no_sherpa_whisper(path, folder)
        raise RequestError(
            f"{path} is no transformers checkpoint: it needs a readable config.json in a folder."
        ) from error


def _lacking_files(folder: Path) -> list[str]:
    """Return the missing files without which transformers would fail or silently use defaults."""
    needed = ["tokenizer_config.json"]
    with suppress(OSError, ValueError, AttributeError):
        if json.loads((folder / "config.json").read_bytes()).get("model_type") == "whisper":
            needed += ["generation_config.json"]
            if not (folder / "tokenizer.json").is_file():
                needed += ["merges.txt", "added_tokens.json"]
    for shard in matching(folder, [choice[1] for choice in _WEIGHTS])[:1]:
        stem, _, _, total = shard.stem.split("-")
        needed += [f"{stem}{shard.suffix}.index.json"]
        needed += [
            f"{stem}-{n:0{len(total)}}-of-{total}{shard.suffix}" for n in range(1, int(total) + 1)
        ]
    return lacking_parts(folder) + [name for name in needed if not (folder / name).is_file()]

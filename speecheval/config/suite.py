"""`suite=FILE`: named test sets, each of which becomes a job of its own."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import yaml

from speecheval.config.arguments import Arguments, for_hydra, override_key
from speecheval.config.compose import Config, load_config
from speecheval.config.job import Job, RunOptions
from speecheval.config.objects import build, checked, keys_taken, resolve_target
from speecheval.console import log
from speecheval.corpus.options import CorpusOptions
from speecheval.errors import RequestError, SpeechevalError
from speecheval.io.files import packaged
from speecheval.io.tables import read_text
from speecheval.results.identity import flatten
from speecheval.results.store import new_id

_ON_DISK = ("librispeech", "manifest", "commonvoice", "kaldi", "stm", "lhotse", "files")
_MMS = re.compile(r"^mms-1b-(all|fl102|l1107)$")
_PATHS = ("data.path", "data.group_refs", "normalizer.replacements")
_EXAMPLE = "Write each as NAME: {layout: manifest, path: dev.jsonl}."


class _TextLoader(yaml.SafeLoader):
    """Leaves values as they are typed, so that `language: no` is Norwegian."""

    yaml_implicit_resolvers: ClassVar[Any] = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is there twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        self.deep_construct = True  # A mapping is checked before another is merged with it.
        return super().construct_document(node)


def expand_suite(command: str, arguments: Arguments, job: Job) -> list[Job]:
    """Return a checked job for each test set, with the words that would run it alone."""
    file = _find(str(job.config["suite"]))
    typed = [word for word in job.overrides if override_key(word) != "suite"]
    for word in typed:
        if override_key(word) in ("data", "data.test_set"):
            raise RequestError(f"A suite names its own test sets. Leave out {word}.")
    jobs: list[Job] = []
    overruled: dict[str, list[str]] = {}
    for name, entry in _read(file).items():
        try:
            own = _settings(name, entry, file.parent, job.config)
            kept = [word for word in typed if override_key(word) not in own]
            for word in typed:
                if own.get(override_key(word), value := word.partition("=")[2]) != value:
                    overruled.setdefault(word, []).append(name)
            words = [*(f"{key}={value}" for key, value in own.items()), *kept]
            launcher = [word for word in arguments.typed if for_hydra(word)]
            config = load_config(command, replace(arguments, typed=[*words, *launcher]))
            _check(config)
        except RequestError as error:
            raise RequestError(f"{file}, test set {name}: {error}") from error
        jobs.append(replace(job, config=config | {"suite": None}, overrides=words, run_id=new_id()))
    for word, names in overruled.items():
        log.warning("The suite's own setting takes the place of %s for %s.", word, ", ".join(names))
    return jobs


def _find(name: str) -> Path:
    shipped = {file.stem: file for file in sorted(packaged("conf").glob("suites/*.yaml"))}
    if os.path.isfile(path := os.path.expanduser(name)):
        return Path(path)
    if name not in shipped:
        raise RequestError(
            f"suite={name} is no file (looked in {Path.cwd()}), and none of: {', '.join(shipped)}."
        )
    return shipped[name]


def _read(file: Path) -> dict[str, Any]:
    try:
        entries = yaml.load(read_text(file), _TextLoader)
    except yaml.YAMLError as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f":{mark.line + 1}" if mark else ""
        raise RequestError(f"{file}{line}: this is not valid YAML: {cause}.") from error
    if not (isinstance(entries, dict) and entries):
        raise RequestError(f"{file} names no test sets. {_EXAMPLE}")
    return entries


def _settings(name: str, entry: Any, folder: Path, base: Config) -> dict[str, str]:
    """Turn a test set into config keys. `base` is the config that the typed words give."""
    if not isinstance(entry, Mapping) or not entry.get("layout"):
        raise RequestError(f"It has no layout. {_EXAMPLE}")
    if not name.strip() or name.lower() in ("name", "average", "rtfx", "null"):
        raise RequestError("That name cannot head a column of the table. Choose another.")
    own = {"data": "", "data.test_set": name}
    for key, value in flatten(entry).items():
        if not isinstance(value, str):
            raise RequestError(f"{key} takes one value, not {value}.")
        if key.partition(".")[0] not in ("normalizer", "metric"):
            key = {"layout": "data", "target_lang": "model.target_lang"}.get(key, f"data.{key}")
        if value not in ("", "~") or "columns." in key:
            own[key.replace("normalizer.name", "normalizer")] = value
    for key in own.keys() & _PATHS:
        if os.path.exists(beside := folder / os.path.expanduser(own[key])):
            own[key] = str(beside)
    if "target_lang" not in base["model"]:
        own.pop("model.target_lang", None)
    if (language := own.get("data.language", "null")) != "null":
        if not (code := re.fullmatch(r"([a-z]{2,3})([-_]\w+)*", language.lower())):
            raise RequestError(f"language: {language} must be a language's code, such as de.")
        if _takes_language(base["model"]):
            own["model.language"] = code[1]
        if "model.target_lang" not in own:
            _check_mms_adapter(name, code[1], base["model"])
        functions = {own.get("normalizer.function"), _typed_function(base["normalizer"])}
        if own.get("normalizer", base["normalizer"]["name"]) == "basic" and functions == {None}:
            own.setdefault("normalizer.language", language)
    return own


def _check_mms_adapter(name: str, language: str, model: Mapping[str, Any]) -> None:
    """Check a set that has a language and no `target_lang`. MMS is published set to English."""
    if chosen := model.get("target_lang"):
        log.warning("%s has no target_lang, so it runs with model.target_lang=%s.", name, chosen)
    elif language not in ("en", "eng") and _MMS.search(Path(str(model.get("path"))).name):
        raise RequestError(
            f"language: {language} does not choose an adapter of MMS. Give this set a target_lang "
            "too, as an ISO 639-3 code such as deu."
        )


def _takes_language(model: Mapping[str, Any]) -> bool:
    """A family that holds many kinds of model is asked about this one."""
    if "language" not in model:
        return False
    try:
        target = resolve_target(model, "model")
        if hasattr(target, "takes_language"):
            return bool(build(model, "model").takes_language())
        return "language" in keys_taken(target, model)
    except SpeechevalError:
        return False  # The job meets the same error, and stores it as its row.


def _typed_function(normalizer: Mapping[str, Any]) -> str | None:
    function = str(normalizer.get("function"))
    return None if function.startswith("speecheval.") else function


def _check(config: Config) -> None:
    """Find what is wrong with the last test set before the first has run."""
    data = config["data"]
    checked(RunOptions, config), checked(CorpusOptions, data | {"seed": None}, "data.")
    build(data, "data"), build(config["normalizer"], "normalizer")
    path = data.get("path")
    if data["name"] in _ON_DISK and path and not os.path.exists(os.path.expanduser(str(path))):
        raise RequestError(f"{path} does not exist, beside the suite or in {Path.cwd()}.")

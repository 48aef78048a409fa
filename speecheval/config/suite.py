"""Read `suite=FILE`, and make a job for each of the test sets that it names."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import yaml

from speecheval.config.arguments import override_key, parse_value
from speecheval.config.member import Member
from speecheval.config.objects import checked
from speecheval.config.spec import JobSpec
from speecheval.console import log
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.perturb.settings import WHITE
from speecheval.corpus.perturb.sounds import require_sound_files
from speecheval.errors import RequestError, SpeechevalError
from speecheval.io.files import packaged
from speecheval.io.tables import read_text
from speecheval.loaders.sources import needs_target_lang, takes_language
from speecheval.results.identity import flatten

_ON_DISK = ("librispeech", "manifest", "commonvoice", "kaldi", "stm", "lhotse", "files")
_PATHS = (
    "scenario.word_times",
    "data.path",
    "data.group_refs",
    "normalizer.replacements",
    "perturb.noise",
    "perturb.rir",
)
# The keys of a test set that are not `data.` keys of the same name.
_RENAMED = {
    "layout": "data",
    "target_lang": "model.target_lang",
    "normalizer.name": "normalizer",
    "word_times": "scenario.word_times",
}
_EMPTY = ("", "~")  # How YAML can write null, other than as the word.
_EXAMPLE = "Write each as NAME: {layout: manifest, path: dev.jsonl}."


class _TextLoader(yaml.SafeLoader):
    """A YAML loader that refuses repeated keys, and reads every value as a string.

    Plain YAML would read `language: no`, which means Norwegian, as false.
    """

    yaml_implicit_resolvers: ClassVar[Any] = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            name = str(key.value)
            if name in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is there twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        self.deep_construct = True  # Check each mapping before `<<` merges it into another.
        return super().construct_document(node)


def expand_suite(job: JobSpec) -> list[JobSpec]:
    """Return one checked job for each test set in the job's suite.

    Each job's `overrides` are the command line that would evaluate only its test set.
    """
    file = _find(str(job.suite))
    job = job.without("suite")
    for override in job.overrides:
        if override_key(override) in ("data", "data.test_set"):
            raise RequestError(f"A suite names its own test sets. Leave out {override}.")
    jobs = []
    overruled = defaultdict(list)
    for name, entry in _read(file).items():
        try:
            own = _settings(name, entry, folder=file.parent, job=job)
            varied = job.with_settings({key: parse_value(key, text) for key, text in own.items()})
            _check(varied)
        except RequestError as error:
            raise RequestError(f"{file}, test set {name}: {error}") from error
        overrides = [f"{key}={text}" for key, text in own.items()]
        for override in job.overrides:
            key = override_key(override)
            if key not in own:
                overrides.append(override)
            elif override.partition("=")[2] != own[key]:
                overruled[override].append(name)
        jobs.append(replace(varied.renewed(), overrides=overrides))
    for override, names in overruled.items():
        log.warning(
            "The suite's own setting takes the place of %s for %s.", override, ", ".join(names)
        )
    return jobs


def _find(name: str) -> Path:
    shipped = {file.stem: file for file in sorted(packaged("conf").glob("suites/*.yaml"))}
    path = os.path.expanduser(name)
    if os.path.isfile(path):
        return Path(path)
    if name not in shipped:
        raise RequestError(
            f"suite={name} is not a file (looked in {Path.cwd()}) or a built-in suite "
            f"({', '.join(shipped)})."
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


def _settings(name: str, entry: Any, *, folder: Path, job: JobSpec) -> dict[str, str]:
    """Turn one entry of a suite file into config keys, with their values as text."""
    if not isinstance(entry, Mapping) or not entry.get("layout"):
        raise RequestError(f"It has no layout. {_EXAMPLE}")
    if not name.strip() or name.lower() in ("name", "average", "rtfx", "null"):
        raise RequestError("The report cannot use that name as a column heading. Choose another.")
    own = {"data": "", "data.test_set": name}
    typed = [override_key(each) for each in job.overrides]
    for key, value in flatten(entry).items():
        if not isinstance(value, str):
            raise RequestError(f"{key} takes one value, not {value}.")
        if key in _RENAMED:
            key = _RENAMED[key]
        elif key.partition(".")[0] not in ("normalizer", "metric", "perturb"):
            key = f"data.{key}"
        if key == "perturb" and value in (*_EMPTY, "null"):
            steps = [step for step, given in job.perturb.to_config().items() if given is not None]
            own |= {f"perturb.{step}": "null" for step in steps}
        elif value not in _EMPTY or "columns." in key:
            own[key] = value
        elif key.startswith("perturb.") or ("." in key and key in typed):
            own[key] = "null"  # This undoes the job's value. Other empty keys keep their default.
    for key in own.keys() & _PATHS:
        beside_suite = folder / os.path.expanduser(own[key])
        if os.path.exists(beside_suite) and (key, own[key]) != ("perturb.noise", WHITE):
            own[key] = str(beside_suite)
    if "target_lang" not in job.model.to_config():
        own.pop("model.target_lang", None)
    if "word_times" not in job.scenario.to_config():
        own.pop("scenario.word_times", None)
    if own.get("data.language", "null") != "null":
        own |= _language_settings(own, job)
    return own


def _language_settings(own: Mapping[str, str], job: JobSpec) -> dict[str, str]:
    """Return the keys that pass a test set's language on to the model and the normaliser."""
    language = own["data.language"]
    code = re.fullmatch(r"([a-z]{2,3})([-_]\w+)*", language.lower())
    if not code:
        raise RequestError(f"language: {language} must be a language's code, such as de.")
    settings = {}
    if _takes_language(job.model):
        settings["model.language"] = code[1]
    if "model.target_lang" not in own:
        _check_target_lang(own["data.test_set"], code[1], job.model)
    is_basic = own.get("normalizer", job.normalizer.name) == "basic"
    is_built_in = str(job.normalizer.get("function")).startswith("speecheval.")
    if is_basic and is_built_in and "normalizer.function" not in own:
        settings["normalizer.language"] = own.get("normalizer.language", language)
    return settings


def _check_target_lang(test_set: str, language: str, model: Member) -> None:
    """Check which MMS language adapter will run a test set that has no `target_lang` of its own.

    If `model.target_lang` is set, warn that the test set will use that adapter. Otherwise, raise
    RequestError if the model needs a `target_lang` to transcribe `language`.
    """
    if chosen := model.get("target_lang"):
        log.warning(
            "%s has no target_lang, so it runs with model.target_lang=%s.", test_set, chosen
        )
    elif needs_target_lang(str(model.get("path")), language):
        raise RequestError(
            f"language: {language} does not choose an adapter of MMS. Give this set a target_lang "
            "too, as an ISO 639-3 code such as deu."
        )


def _takes_language(model: Member) -> bool:
    if "language" not in model.to_config():
        return False
    try:
        return takes_language(model.import_target(), model.keys_taken(), model.build)
    except SpeechevalError:
        return False  # The job will raise the same error when it runs.


def _check(job: JobSpec) -> None:
    """Check a test set's keys and path, so that a mistake is found before any test set runs."""
    checked(CorpusOptions, job.data.with_keys(seed=None).to_config(), "data.")
    job.data.build()
    job.normalizer.build()
    require_sound_files(job.perturbation())
    path = job.data.get("path")
    if job.data.name in _ON_DISK and path and not os.path.exists(os.path.expanduser(str(path))):
        raise RequestError(f"{path} does not exist, beside the suite or in {Path.cwd()}.")

"""From what the user typed to overrides that Hydra's grammar accepts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speecheval.errors import RequestError
from speecheval.masking import remember_secrets
from speecheval.results.secrets import override_secrets

# The last part of the keys whose values are text as typed: paths, selectors and names.
_LITERAL = {
    "path", "dir", "csv", "to", "ref", "hyp", "run", "baseline", "candidate", "select", "engine",
    "inputs", "vocabulary", "checkpoint", "replacements", "revision", "split", "subset", "url",
    "language", "against", "name", "audio", "label", "delete", "test_set",
    "target_lang", "suite", "by", "keywords", "calibration", "prompt", "adapter",
}  # fmt: skip
# Keys under these take any name, with no need for Hydra's leading +.
_OPEN_ENDED = ("dims.", "values.", "runtime.provider_options.", "model.network.")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


@dataclass(frozen=True)
class Arguments:
    """`typed` holds the overrides as the user wrote them. `used` are keys that a caller reads."""

    typed: Sequence[str] = ()
    multirun: bool = False
    show_config: bool = False
    config_dirs: Sequence[Path] = field(default_factory=tuple)
    used: Sequence[str] = ()

    @property
    def overrides(self) -> list[str]:
        return [_prepare(override, self.multirun) for override in self.typed]


def parse_arguments(words: Sequence[str]) -> Arguments:
    typed, folders, multirun, show_config = [], [], False, False
    remember_secrets(override_secrets(words))
    pending = list(words)
    while pending:
        word = pending.pop(0)
        flag, _, value = word.partition("=")
        if word in ("-m", "--multirun"):
            multirun = True
        elif flag in ("-c", "--cfg"):
            show_config = True
            pending = pending[1:] if pending[:1] == ["job"] else pending
        elif flag in ("-cd", "--config-dir"):
            name = value or (pending.pop(0) if pending else "")
            if not (name and Path(name).expanduser().is_dir()):
                raise RequestError(f"{flag} needs a folder that exists, not {name!r}.")
            folders.append(Path(name).expanduser().absolute())
        elif word.startswith("~") and "." not in flag:
            raise RequestError(f"{flag[1:]} cannot be removed. Leave it out to get its default.")
        elif word.startswith("-") or not ("=" in word or word.startswith("~")):
            raise RequestError(
                f"Cannot read {word!r}: settings are typed as key=value. See --help."
            )
        else:
            typed.append(word)
    return Arguments(typed, multirun, show_config, folders)


def override_key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def for_hydra(word: str) -> bool:
    """Tell whether an override is about how jobs are launched, and no part of a job."""
    return override_key(word).startswith(("hydra.", "hydra/"))


def is_literal(key: str) -> bool:
    name = override_key(key)
    literal = name.rpartition(".")[2] in _LITERAL or "columns." in name
    return literal and not name.startswith(("hydra.", "dims.", "values."))


def _prepare(override: str, multirun: bool) -> str:
    key, equals, value = override.partition("=")
    if not equals:
        return override
    if key.startswith(_OPEN_ENDED):
        key = f"++{key}"
    elif key.count(".") and re.match(r"\+\w", key) and not for_hydra(key):
        key = f"+{key}"  # A key that once needed its + may since have been given a default.
    is_list = key == "columns" and not value.startswith("{")
    if not (is_literal(key) or is_list) or value == "null":
        return f"{key}={value}"
    if not multirun:
        return f"{key}={_quote(value)}"
    if re.fullmatch(r"range\([-\d\s.,=a-z]+\)", value):
        return f"{key}={value}"
    if chosen := re.fullmatch(r"choice\((.*)\)", value):
        value = re.sub(rf"({_QUOTED})|\s*,\s*", lambda found: found[1] or ",", chosen[1].strip())
    values = re.findall(rf"(?:{_QUOTED})(?=,|$)|(?:\$\{{.*?\}}|[^,])+", value) or [""]
    return f"{key}={','.join(each if each == 'null' else _quote(each) for each in values)}"


def _quote(value: str) -> str:
    if re.fullmatch(_QUOTED, value):
        return value
    # In Hydra's quoted strings, backslashes are doubled only where they come before a quote.
    escaped = re.sub(r"(\\*)('|$)", lambda found: found[1] * 2 + (found[2] and "\\'"), value)
    return f"'{escaped}'"

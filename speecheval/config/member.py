"""The option that is chosen for a Hydra config group, such as `onnx` in `runtime=onnx`."""

import inspect
import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from speecheval.config.objects import checked
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.results.migrations import MOVED_TARGETS


@dataclass(frozen=True)
class Member:
    """The config of one chosen option: its `name`, its `_target_`, and the target's arguments."""

    group: str
    _values: Mapping[str, Any] = field(repr=False)

    @property
    def name(self) -> str | None:
        return self.get("name")

    @property
    def target(self) -> str | None:
        """The `_target_` import path, or None if the user gave an object to the Python API."""
        return self.get("_target_")

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def with_keys(self, **values: object) -> "Member":
        return replace(self, _values={**self._values, **values})

    def import_target(self) -> Any:
        group, name = self.group, self.target
        if not isinstance(name, str):
            raise RequestError(f"The config of {group} has no _target_.")
        if name in MOVED_TARGETS:
            raise RequestError(f"{name} has moved. Set {group}._target_ to {MOVED_TARGETS[name]}.")
        try:
            target = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise RequestError(
                f"Cannot import {group}._target_={name}: {first_line(error)}. "
                "Put its module in the folder that --config-dir names, or on PYTHONPATH."
            ) from error
        if not callable(target):
            raise RequestError(f"{group}._target_={name} is not a class or a function.")
        return target

    def keys_taken(self) -> Collection[str]:
        """Return the config keys that the `_target_` class or function accepts as arguments."""
        known = inspect.signature(self.import_target()).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in known.values())
        return [key for key in self._values if key in known or (takes_any and key != "_target_")]

    def build(self) -> Any:
        """Call the `_target_` class or function with the config keys that it accepts."""
        target = self.import_target()
        if isinstance(target, type) and target.__module__.startswith("speecheval."):
            return checked(target, self._values, f"{self.group}.")
        given = {key: self.get(key) for key in self.keys_taken() if self.get(key) is not None}
        try:
            return target(**given)
        except SpeechevalError:
            raise
        except Exception as error:  # The user's own class can fail in any way.
            raise RequestError(f"{self.group}: {self.target} fails: {first_line(error)}") from error

    def to_config(self) -> dict[str, Any]:
        return dict(self._values)

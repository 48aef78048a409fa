"""The chosen member of a config group, such as the model or the runtime."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from speecheval.config.objects import build, keys_taken, resolve_target


@dataclass(frozen=True)
class Member:
    """A member's `name`, its `_target_`, and the keys that only that target understands."""

    group: str
    _values: Mapping[str, Any] = field(repr=False)

    @property
    def name(self) -> str | None:
        return self.get("name")

    @property
    def target(self) -> str | None:
        """The dotted name of its class or function. An object held in memory has none."""
        return self.get("_target_")

    def get(self, key: str) -> Any:
        """Return a key's value, or None if the member lacks the key."""
        return self._values.get(key)

    def with_keys(self, **values: object) -> "Member":
        return replace(self, _values={**self._values, **values})

    def import_target(self) -> Any:
        return resolve_target(self._values, self.group)

    def keys_taken(self) -> Collection[str]:
        """Return the member's keys that its target has parameters for."""
        return keys_taken(self.import_target(), self._values)

    def build(self) -> Any:
        """Call the target with the keys that it takes."""
        return build(self._values, self.group)

    def to_config(self) -> dict[str, Any]:
        return dict(self._values)

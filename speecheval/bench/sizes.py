"""Choose values for a graph's free sizes (its dynamic axes), from `dims.` and `batch_size`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from speecheval.errors import RequestError, suggestion
from speecheval.results.identity import flatten
from speecheval.tensors import Shape, TensorSpec

# The sizes that each dynamic axis may take, in rising order.
Sizes = Mapping[str, Sequence[int]]


def dim_key(name: str) -> str:
    """Return an input's or axis's name in a form valid in an override: `input.1` -> `input_1`."""
    key = re.sub(r"\W+", "_", name, flags=re.ASCII)
    return f"_{key}" if key[:1].isdigit() else key


def by_name(group: str, given: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Match the user's `dims.NAME` or `values.NAME` settings to the graph's axis or input names.

    Return the values keyed by the graph's spelling of each name. Raise if a name matches nothing.
    """
    names = list(names)
    found: dict[str, Any] = {}
    # A name may contain dots, which Hydra has turned into nested keys.
    for key, value in flatten(given).items():
        matches = [n for n in names if n == key] or [n for n in names if dim_key(n) == dim_key(key)]
        if not matches:
            kind = "free size" if group == "dims" else "input"
            hint = suggestion(key, map(dim_key, names)) if names else "Its shapes are all fixed."
            raise RequestError(f"{group}.{key}: the graph has no {kind} of that name. {hint}")
        found |= dict.fromkeys(matches, value)
    return found


def free_sizes(specs: Iterable[TensorSpec]) -> list[str]:
    return list(dict.fromkeys(n for spec in specs for n in spec.shape if isinstance(n, str)))


def is_batch(size: int | str) -> bool:
    return isinstance(size, str) and ("batch" in size.lower() or size in ("B", "N", "b"))


def batch_sizes(specs: Sequence[TensorSpec]) -> list[str]:
    """Return the names of the dynamic axes that are batch axes.

    Any axis with "batch" in its name counts. So does an input's first axis named `B`, `N` or `b`.
    """
    leading = {spec.shape[0] for spec in specs if len(spec.shape) > 1}
    return [n for n in free_sizes(specs) if is_batch(n) and (len(n) > 1 or n in leading)]


def choose_sizes(
    specs: Sequence[TensorSpec], dims: Mapping[str, Any], batch_size: int | None, *, hint: str
) -> Sizes:
    """Return the sizes that each dynamic axis may take, from `dims` and `batch_size`.

    If an axis has no size, raise an error that says "Set dims.NAME=N, or <hint>".
    """
    names, batches = free_sizes(specs), batch_sizes(specs)
    given = {name: _choices(name, value) for name, value in by_name("dims", dims, names).items()}
    if batch_size not in (None, 1) and not (set(batches) - given.keys()):
        cause = "dims sets it already" if batches else "the graph has no free batch axis"
        raise RequestError(f"batch_size={batch_size} cannot be used: {cause}.{listing(specs)}")
    sizes: dict[str, Sequence[int]] = {name: [batch_size or 1] for name in batches}
    sizes |= given
    if unknown := [name for name in names if name not in sizes]:
        settings = " ".join(f"dims.{dim_key(name)}=N" for name in unknown)
        raise RequestError(f"The graph has free sizes. Set {settings}, or {hint}.{listing(specs)}")
    return {name: sizes[name] for name in names}


def input_shape(spec: TensorSpec, sizes: Mapping[str, int]) -> Shape:
    return tuple(sizes[size] if isinstance(size, str) else size for size in spec.shape)


def listing(specs: Iterable[TensorSpec]) -> str:
    return " The graph's inputs are:" + "".join(f"\n  {spec}" for spec in specs)


def _choices(name: str, value: Any) -> Sequence[int]:
    found = re.fullmatch(r"(\d+)\.\.(\d+)", str(value))
    if found and int(found[1]) <= int(found[2]):
        return range(int(found[1]), int(found[2]) + 1)
    values = value if isinstance(value, list) else [value]
    if not values or any(type(each) is not int or each < 0 for each in values):
        raise RequestError(
            f"dims.{dim_key(name)}={value} is not a size. Give a whole number such as 1000, a "
            "range such as 100..3000, or a list such as [100,500]."
        )
    return sorted(values)

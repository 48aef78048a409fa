"""Keep a graph's tensors within TensorRT's size limit, using only their symbolic shapes."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path

from speecheval.console import log
from speecheval.errors import UnsupportedError
from speecheval.export.graph import Graph
from speecheval.tensors import Profile, Shape

# TensorRT counts a tensor's elements in a signed 32-bit integer.
MAX_ELEMENTS = 2**31 - 1
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


def limit_profiles(
    graph: Graph, profiles: Sequence[Profile], wanted: Sequence[Profile]
) -> list[Profile]:
    """Return the profiles with batch sizes lowered until every tensor fits TensorRT's limit.

    `wanted` gives the batch size that the run needs from each profile. Raise UnsupportedError if
    the limit leaves every profile below its wanted batch size.
    """
    limited = [within_element_limit(graph, profile) for profile in profiles]
    if limited != list(profiles):
        name = next(iter(profiles[0]))
        sizes = [
            (new[name].max[0], old[name].max[0]) for new, old in zip(limited, wanted, strict=True)
        ]
        if all(held < asked for held, asked in sizes):
            raise UnsupportedError(
                f"TensorRT's element limit allows batches of at most {max(sizes)[0]} here. Lower "
                "batch_size or padding.max_seconds, or set padding.batch_seconds."
            )
    return limited


def within_element_limit(graph: Graph, profile: Profile) -> Profile:
    """Lower a profile's batch size until no tensor exceeds TensorRT's limit, with a warning."""
    batched = [spec.name for spec in graph.inputs if spec.shape and isinstance(spec.shape[0], str)]

    def capped(batch_size: int) -> Profile:
        def cap(shape: Shape) -> Shape:
            return (min(shape[0], batch_size), *shape[1:])

        return {
            name: replace(each, opt=cap(each.opt), max=cap(each.max)) if name in batched else each
            for name, each in profile.items()
        }

    def elements(ranges: Profile) -> int:
        return largest_tensor(graph, {name: each.max for name, each in ranges.items()})

    asked = elements(profile)
    if asked <= MAX_ELEMENTS:
        return profile
    name = (batched or list(profile))[0]
    shape, least = profile[name].max, profile[name].min[0]
    size = shape[0] * MAX_ELEMENTS // asked
    while size >= least and elements(capped(size)) > MAX_ELEMENTS:
        size -= 1
    cause = (
        f"At {name} {list(shape)} this network has a tensor of {asked:,} elements, and TensorRT "
        f"takes {MAX_ELEMENTS:,}"
    )
    if size < least:
        raise UnsupportedError(f"{cause}. Use shorter inputs (padding.max_seconds).")
    log.warning("%s. Batches of that length will hold at most %d.", cause, size)
    return capped(size)


def largest_tensor(graph: Graph, shapes: Mapping[str, Shape]) -> int:
    """Return the number of elements in the graph's largest tensor, for these input shapes."""
    symbols = {
        symbol: size
        for spec in graph.inputs
        for symbol, size in zip(spec.shape, shapes[spec.name], strict=True)
        if isinstance(symbol, str)
    }
    sizes = (
        prod(_size(dim, symbols) for dim in shape) for shape in _shapes(graph.path, graph.digest)
    )
    return max(*sizes, *map(prod, shapes.values()), 0)


@lru_cache(4)
def _shapes(path: Path, digest: str) -> set[tuple[int | str, ...]]:
    """Return the shapes of a graph's tensors. `digest` is there only as part of the cache key."""
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.value_info:
        model = onnx.shape_inference.infer_shapes(model)
    return {
        tuple(dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in (*model.graph.value_info, *model.graph.output)
    }


def _size(dim: int | str, symbols: Mapping[str, int]) -> int:
    """Evaluate a symbolic size such as `(frames - 1)//8 + 1`. An unknown size counts as 1."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return symbols[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name("Max" | "Min" as name), arguments):
                return (max if name == "Max" else min)(map(value, arguments))
        raise KeyError(node)

    if isinstance(dim, int):
        return dim
    try:
        return symbols.get(dim) or value(ast.parse(dim, mode="eval").body)
    except (KeyError, SyntaxError):
        return 1

"""Descriptions of a network's inputs and outputs, shared by all runtimes."""

from collections.abc import Mapping
from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's name, dtype and shape. A dynamic dimension is a string, such as `"batch"`."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class ShapeRange:
    """The smallest and largest shape of one input, and the shape to optimise for (`opt`)."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, shape: Shape) -> bool:
        return len(shape) == len(self.max) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )


Profile = Mapping[str, ShapeRange]

"""What a network takes and gives, in terms that every runtime shares."""

from collections.abc import Mapping
from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorSpec:
    """A named tensor. A size that is a string is free, and equal strings are equal sizes."""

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
    """The shapes that one input may take, and the shape to tune for, as TensorRT names them."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, shape: Shape) -> bool:
        return len(shape) == len(self.max) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )


Profile = Mapping[str, ShapeRange]

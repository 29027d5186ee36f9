"""What passes between a kernel, the compiler and the GPU's launcher."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from biolanes.lanes.arguments import Parameter
from biolanes.lanes.targets import Target

Run = Callable[[int, int], None]
"""run(first, last) runs a kernel, with its arguments, for the items from first up to last."""

Variant = Mapping[Any, Any]
"""One compiled form of a kernel: the dtype for each TypeVar, and the value for each constant's name."""


class KernelError(TypeError):
    """A kernel can't be compiled for a target."""


class Recipe(NamedTuple):
    """All that the compiler needs, apart from the function."""

    target: Target
    lanes: int  # 0 in a scalar kernel
    parameters: tuple[Parameter, ...]
    constants: tuple[tuple[str, int], ...]
    flush_to_zero: bool
    checked: bool  # whether bounds checks are compiled in


class Buildable(Protocol):
    """The part of `Kernel` that the GPU's launcher uses."""

    name: str

    @property
    def parameters(self) -> tuple[Parameter, ...]: ...

    def recipe(self, target: Target, variant: Variant) -> Recipe: ...

    def build(self, recipe: Recipe) -> bytes: ...

    def __hash__(self) -> int: ...

"""The operations of the kernel language. They exist only inside kernels: `compiler/` gives each its code.

A vector has `count()` lanes of one element type; a mask is a vector of booleans. Vectors have Python's arithmetic,
bitwise and comparison operators, lane by lane, and a `dtype`. Integers wrap. A scalar beside a vector takes the
vector's type: a literal that doesn't fit is refused, and any other value is clamped. Vectors of two types never mix.
Nothing is fused or reordered, so a lane's result is the same on every target.

An argument called `group`, `by`, `distance`, `width` or `size` must be a literal or a compiled-in constant, and so
must the sizes of `scratch` and `registers`.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

__all__ = [
    "Vector", "absolute", "add_saturated", "all_of", "any_of", "atomic_add", "bits_of", "complex", "convert",
    "copysign", "count", "count_ones", "exchange", "exp", "extract", "first_of", "floor", "fma", "gather",
    "gather_groups", "gather_rows", "iota", "largest", "leading_zeros", "load", "load_repeated", "log", "lookup",
    "maximum", "minimum", "multiply_high", "prefetch", "registers", "reinterpret", "reshape", "rint", "rolled",
    "running_total", "scatter", "scatter_rows", "scratch", "select", "shift", "smallest", "splat", "sqrt", "store",
    "store_selected", "subtract_saturated", "sync", "total", "trailing_zeros", "unrolled", "view_as",
]  # fmt: skip

Vector: TypeAlias = Any
Index: TypeAlias = Any
"""An int or a tuple of ints. With an index for every axis, the lanes run along the last axis from there. With the last
index left out, they are that whole row, which must be `count()` long: the faster form."""

# mypy: disable-error-code="empty-body"

# The vector unit


def count() -> int:
    """The number of lanes."""


def iota(dtype: Any = None) -> Vector:
    """Each lane's number, as int32 unless another type is given."""


def splat(value: Any, dtype: Any) -> Vector:
    """`value` in every lane."""


def sync() -> None:
    """Must stand between a vector store and another lane's access to the same element, in either order."""


def scratch(dtype: Any, shape: Any = None) -> Any:
    """A small uninitialised array for this item: on the stack of a CPU, in the shared memory of a GPU.

    With a `Record` class and no shape, it is a single record.
    """


def registers(dtype: Any, shape: Any) -> Any:
    """Uninitialised vectors, indexed like an array. They stay in registers where the loops over them unroll."""


# Loops


def unrolled(first: int, last: int) -> Iterator[int]:
    """`range(first, last)` for the head of a `for` that is to be unrolled whole. The bounds must fold to constants."""


def rolled(first: int, last: int) -> Iterator[int]:
    """`range(first, last)` for the head of a `for` that is never to be unrolled."""


# Memory


def load(array: Any, at: Index, mask: Vector = None) -> Vector:
    """Consecutive elements. Lanes outside the mask read nothing and give 0. Masks are slow on some targets: pad."""


def store(array: Any, at: Index, value: Vector, mask: Vector = None) -> None:
    """Writes consecutive elements, in the lanes of the mask."""


def store_selected(array: Any, at: Index, value: Vector, mask: Vector) -> int:
    """Writes the lanes of the mask side by side, and returns how many they are."""


def load_repeated(array: Any, at: Index, group: int) -> Vector:
    """The same `group` consecutive elements in each group of lanes."""


def gather(array: Any, index: Vector, mask: Vector = None) -> Vector:
    """`array.flat[index]`. Lanes outside the mask read nothing and give 0."""


def scatter(array: Any, index: Vector, value: Vector, mask: Vector = None) -> None:
    """`array.flat[index] = value`. If two lanes have the same index, either may win."""


def gather_groups(array: Any, index: Vector, offset: int, group: int) -> Vector:
    """`array.flat[index + offset + lane % group]`, where the lanes of a group have the same index."""


def gather_rows(array: Any, index: Vector, width: int) -> tuple[Vector, ...]:
    """`array.flat[index + j]` for each j below `width`, a power of two: one load for each lane, and a transposition."""


def scatter_rows(array: Any, index: Vector, values: tuple[Vector, ...]) -> None:
    """`array.flat[index + j] = values[j]`: the reverse of `gather_rows`."""


def lookup(table: Any, at: Index, index: Vector, size: int) -> Vector:
    """Element `index` of the `size` elements from `at` on. Far faster than a gather while `size` is 32 or less."""


def view_as(array: Any, dtype: Any) -> Any:
    """The array's bytes as a flat array of another type. They need not be aligned."""


def reshape(array: Any, shape: Any) -> Any:
    """The array's first elements in another shape, in which one size may be a literal -1. Sizes need not be constant.

    If the view's rows are loaded whole, an array of several axes must have rows of `count()` too, since a GPU relies
    on their alignment.
    """


def prefetch(array: Any, at: Index) -> None:
    """Hints that an element will be read soon. It may lie outside the array."""


def atomic_add(array: Any, at: Index, value: Any) -> Any:
    """Adds a scalar to an element that other items update too, and returns what it held before."""


# Lane by lane. All of these also take scalars alone.


def select(mask: Vector, if_true: Vector, if_false: Vector) -> Vector:
    """`if_true` in the lanes of the mask and `if_false` in the others. Two integer literals give int32."""


def minimum(x: Vector, y: Vector) -> Vector:
    """`x if x < y else y`."""


def maximum(x: Vector, y: Vector) -> Vector:
    """`x if x > y else y`."""


def add_saturated(x: Vector, y: Vector) -> Vector:
    """The integer sum, held to the type's range."""


def subtract_saturated(x: Vector, y: Vector) -> Vector:
    """The integer difference, held to the type's range."""


def multiply_high(x: Vector, y: Vector) -> Vector:
    """The upper half of the integer product."""


def fma(x: Vector, y: Vector, z: Vector) -> Vector:
    """`x * y + z`, rounded once."""


def absolute(x: Vector) -> Vector:
    """The magnitude."""


def copysign(x: Vector, y: Vector) -> Vector:
    """The magnitude of x with the sign of y."""


def sqrt(x: Vector) -> Vector:
    """The correctly rounded square root."""


def floor(x: Vector) -> Vector:
    """The largest whole number not above x, as a float."""


def rint(x: Vector) -> Vector:
    """The nearest whole number, as a float; halves go to the even one."""


def exp(x: Vector) -> Vector:
    """The exponential, within 2 units in the last place."""


def log(x: Vector) -> Vector:
    """The natural logarithm, within 2 units in the last place."""


def count_ones(x: Vector) -> Vector:
    """The number of set bits."""


def leading_zeros(x: Vector) -> Vector:
    """The number of clear bits above the highest set one."""


def trailing_zeros(x: Vector) -> Vector:
    """The number of clear bits below the lowest set one."""


def convert(x: Vector, dtype: Any) -> Vector:
    """The values as another type, as in C: integers wrap, and floats are truncated and must fit."""


def reinterpret(x: Vector, dtype: Any) -> Vector:
    """The bits as another type of the same size."""


def complex(real: Vector, imaginary: Vector) -> Any:
    """A complex entry, as `matrices` has them. One of its parts may be given as a scalar."""


# Across lanes


def shift(x: Vector, fill: Any, by: int = 1, group: Any = None) -> Vector:
    """Lane i takes lane i - `by`, or `fill` where that lies outside the vector, or outside its group of lanes."""


def exchange(x: Vector, distance: int) -> Vector:
    """Lane i takes lane i ^ `distance`."""


def extract(x: Vector, lane: int) -> Any:
    """One lane, as a scalar."""


def total(x: Vector, group: Any = None) -> Any:
    """The sum, of neighbours first, then of neighbouring pairs, and so on. For a mask, the number of true lanes.

    It is a scalar, or with `group` a vector in which each lane has its group's result.
    """


def smallest(x: Vector, group: Any = None) -> Any:
    """Like `total`, with `minimum`."""


def largest(x: Vector, group: Any = None) -> Any:
    """Like `total`, with `maximum`."""


def running_total(x: Vector) -> Vector:
    """The sum of each lane and those below it."""


def any_of(mask: Vector) -> bool:
    """Whether some lane is true."""


def all_of(mask: Vector) -> bool:
    """Whether every lane is true."""


def first_of(mask: Vector) -> int:
    """The lowest true lane, or `count()` if there is none."""


def bits_of(mask: Vector) -> Any:
    """A uint64 whose bit i is lane i. There must be at most 64 lanes."""

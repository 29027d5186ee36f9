"""Operations on one small matrix in each lane, real or complex. They exist only inside kernels.

A `Matrix` is a view of vectors that no other lane touches, so it needs no `sync`. `m[i, j]` is an *entry*: a vector if
the matrix is real, and a pair of vectors if it is complex. `m[i]` is `m[i, 0]`. A matrix has a `shape`, a `dtype` (that
of its real parts) and a transposed view `T`. Entries have `+`, `-` and `*`, with each other, with real vectors and with
scalars, so an algorithm is written once for both kinds.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from biolanes.lanes.operations import Vector

# mypy: disable-error-code="empty-body"

Matrix: TypeAlias = Any
Entry: TypeAlias = Any

COMPLEX = 1
SHARED = 2
ORDER = 4
"""A *form* is a constant, the sum of: COMPLEX for complex entries; and SHARED to keep the matrices in `scratch`, or
ORDER * n to keep a few of order n in registers. With neither, they are kept in the kernel's workspace."""

SHARED_BYTES = 384
"""What each lane has under SHARED: as much as lets four warps share a block."""

# Storage and views


def storage(work: Any, form: int) -> Matrix:
    """An empty matrix, for others to follow. `work` must have a row of `count()` reals for each real that they hold."""


def following(m: Matrix, rows: int, columns: int) -> Matrix:
    """An uninitialised matrix of the storage's kind that lies behind `m`, which must not be a view."""


def real_following(m: Matrix, rows: int, columns: int) -> Matrix:
    """Like `following`, but real."""


def part(m: Matrix, row: int, column: int, rows: int, columns: int) -> Matrix:
    """The view `m[row : row + rows, column : column + columns]`."""


def flipped(m: Matrix) -> Matrix:
    """The view `m[::-1, ::-1]`."""


def span(m: Matrix, first: int, last: int) -> Iterator[int]:
    """`range(first, last)`, only for the head of a `for`. It is unrolled whole if `m` is in registers, else never."""


def gather_entries(like: Matrix, array: Any, index: Vector, width: int) -> tuple[Entry, ...]:
    """`gather_rows` for `width` entries of the kind of `like`. The array is real, and the index counts reals."""


def scatter_entries(array: Any, index: Vector, entries: tuple[Entry, ...]) -> None:
    """The reverse of `gather_entries`."""


def entry(like: Matrix, value: Any) -> Entry:
    """A scalar, a real vector or an entry as an entry of the kind of `like`. A real kind keeps the real part."""


def parts(like: Matrix) -> int:
    """The reals in an entry: 1 or 2."""


def epsilon(like: Matrix) -> Any:
    """The distance from 1 to the next float."""


def tiny(like: Matrix) -> Any:
    """The smallest normal float."""


# Lane by lane


def real(x: Entry) -> Vector:
    """The real part."""


def imaginary(x: Entry) -> Vector:
    """The imaginary part."""


def conjugate(x: Entry) -> Entry:
    """The complex conjugate."""


def add_product(total: Entry, x: Entry, y: Entry) -> Entry:
    """`total + x * y`, with each real product fused where the target has an instruction for that."""


def add_square(total: Vector, x: Entry) -> Vector:
    """`total + abs(x) ** 2`."""


def magnitude(x: Entry) -> Vector:
    """The larger of the magnitudes of the two parts. NaN counts as larger than any number."""


def larger_magnitude(peak: Vector, x: Entry) -> Vector:
    """The larger of `peak`, which has no sign, and `magnitude(x)`. NaN counts as larger than any number."""


def reciprocal(x: Entry) -> Entry:
    """`1 / x`, with no overflow on the way."""


def where(mask: Vector, if_true: Entry, if_false: Entry) -> Entry:
    """`select`, for entries."""


def exponent_of(x: Vector) -> Vector:
    """`floor(log2(abs(x)))` as a float, held to the range in which it and its negative are those of normal floats."""


def two_to(exponent: Vector) -> Vector:
    """`2 ** exponent`, for a whole number in that range."""

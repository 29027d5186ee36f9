"""The operands and options of one call, and the status of each of its matrices."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from biolanes.linalg.arrays import REAL_TYPE, Array, cuts
from biolanes.linalg.errors import NOT_CONVERGED, ShapeError, failure

Results = tuple[Array, ...]

Method = Callable[..., Results]
"""`method(stack, **settings)` returns a routine's results, and records in `stack.status` which matrices failed."""

LONGEST_SLICE = 0.02
"""The most seconds of work in a slice of a stack that a thread or a device takes at once."""


class Routine(NamedTuple):
    """A problem, and the methods that solve it. They all take the same settings.

    Attributes:
        name: What messages call it.
        methods: The function for each value of `method=`. Of those that suit a large matrix, the last is chosen.
        failure: The status of a finite matrix that LAPACK, or an algorithm for large matrices, can't handle.
        checks_result: Whether a matrix also fails if its first result is not finite.
        cost: Roughly how many times as long it takes as `solve`.
        on_grid: Whether the tiles of one matrix can be spread over a grid of workers.
        tuned_as: The routine whose entries in the tuning table it shares, if it has none of its own.
        lanes_up_to: For a routine that the table lacks, the largest order at which a stack goes into the lanes.
        has_sides: Whether the second operand is right-hand sides, of which one that is not finite spoils no other.
        widens: Whether single precision is computed in double, as NumPy does. SciPy's routines don't.
        without_kernels: What serves until the kernels are compiled, if the method "lapack" needs one too.
        turn: Gives the vectors among the results the signs that the lanes give them, in place.
    """

    name: str
    methods: Mapping[str, Method]
    failure: int = NOT_CONVERGED
    checks_result: bool = False
    cost: int = 1
    on_grid: bool = False
    tuned_as: str = ""
    lanes_up_to: int = 0
    has_sides: bool = False
    widens: bool = True
    without_kernels: Method | None = None
    turn: Callable[..., None] | None = None


class Options(NamedTuple):
    """The keywords that every routine takes.

    Attributes:
        errors: "raise" for a `MatrixError` that lists the failed matrices, or "nan" to give NaN for those alone.
        method: "auto" for the tuner's choice, or the name of one of the routine's methods.
        precision: "double", or "single" to let large matrices of single precision be computed in it.
        tile: The width of a tile, for the methods that have tiles.
        strassen: Whether `matmul` uses Strassen-Winograd for large products; or the least size at which it does.
        threads, device: As for `flow.Runtime`.
        cluster, resume: Dask workers to run on, and a folder of checkpoints.
        grid: The rows and columns of workers that hold one large matrix. By default the tuner chooses them.
    """

    errors: str = "raise"
    method: str = "auto"
    precision: str = "double"
    tile: int | None = None
    strassen: bool | int = False
    threads: int | None = None
    device: Any = "auto"
    cluster: Any = None
    resume: Any = None
    grid: tuple[int, int] | None = None

    @property
    def names_device(self) -> bool:
        return self.device not in (None, "auto", "cpu")

    @property
    def is_distributed(self) -> bool:
        return self.cluster is not None or self.resume is not None


class Stack:
    """The operands, whose leading axes broadcast against each other.

    Attributes:
        method: The name of the method that is to run.
        shape, size: The leading axes, and the number of matrices.
        rows, columns: The shape of each matrix of the first operand.
        sides: The number of right-hand sides, which are the columns of the second operand.
        dtype, real: The type of an entry, and that of its real part.
        status: For each matrix in turn, 0 or the reason why it failed. It is None while none has.
    """

    def __init__(self, routine: Routine, operands: tuple[Array, ...], options: Options) -> None:
        a = operands[0]
        self.routine = routine
        self.operands = operands
        self.options = options
        self.method = options.method
        self.shape = _leading_axes(operands)
        self.size = math.prod(self.shape)
        self.rows, self.columns = a.shape[-2:]
        self.sides = operands[1].shape[-1] if len(operands) > 1 else 1
        self.dtype = a.dtype
        self.real = REAL_TYPE[a.dtype]
        self.status: Array | None = None

    @property
    def order(self) -> int:
        """The shorter dimension of a matrix."""
        return min(self.rows, self.columns)

    @property
    def length(self) -> int:
        """The longer dimension of a matrix."""
        return max(self.rows, self.columns)

    @property
    def is_empty(self) -> bool:
        return not all(a.size for a in self.operands)

    @property
    def widens(self) -> bool:
        """Whether the operands have single precision, and the work is to be done in double."""
        return self.real.char == "f" and self.routine.widens and self.options.precision == "double"

    def empty(self, *shape: int, dtype: Any = None) -> Array:
        """An uninitialised result that has this shape for each matrix."""
        return np.empty(self.shape + shape, dtype or self.dtype)

    def flat(self, a: Array) -> Array:
        """`a` with one leading axis. It is copied only if no single stride leads from each matrix to the next."""
        if a.shape[:-2] != self.shape:
            a = np.broadcast_to(a, self.shape + a.shape[-2:])
        return a.reshape(self.size, *a.shape[-2:])

    def seconds(self) -> float:
        """A rough estimate of the time on one core."""
        return self.lapack_seconds() if self.method not in ("lanes", "rows") else self.size * self._steps() * 5e-11

    def lapack_seconds(self) -> float:
        return self.size * (self._steps() * 6e-11 + self.routine.cost * 2e-7)

    def _steps(self) -> int:
        parts = 3 if self.dtype.kind == "c" else 1
        return self.rows * (self.columns + self.sides) * (self.order + 8) * self.routine.cost * parts

    def slices(self, threads: int, multiple: int = 1) -> list[slice]:
        """Cuts the stack into at least two slices for each thread, whose lengths are multiples of `multiple`."""
        count = max(self.seconds() / LONGEST_SLICE, 2 * threads)
        return cuts(0, self.size, max(math.ceil(self.size / count / multiple), 1) * multiple)

    def record(self, status: Array) -> None:
        self.status = status if status.any() else None

    def finish(self, *results: Array) -> None:
        """Raises for the failed matrices, or sets their results to NaN, and their whole numbers to -1."""
        if self.status is None:
            return
        status = self.status.reshape(self.shape)
        if self.options.errors == "raise":
            raise failure(self.routine.name.removeprefix("unpacked_"), status)
        for result in results:
            result[status != 0] = {"f": np.nan, "c": complex(np.nan, np.nan)}.get(result.dtype.kind, -1)


def _leading_axes(operands: tuple[Array, ...]) -> tuple[int, ...]:
    shapes = {a.shape[:-2] for a in operands}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"stacks of shapes {' and '.join(str(a.shape) for a in operands)} don't broadcast") from None

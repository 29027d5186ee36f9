"""The operands and options of one call, and the status of each of its matrices."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow
from biolanes.flow import arrays
from biolanes.linalg.arrays import REAL_TYPE, Array, cuts
from biolanes.linalg.errors import NOT_CONVERGED, ShapeError, failure
from biolanes.linalg.gpu import memory

Results = tuple[Array, ...]

Method = Callable[..., Results]
"""`method(stack, **settings)` returns a routine's results, and records in `stack.status` which matrices failed."""

LONGEST_SLICE = 0.02
"""The most seconds of work in a slice of a stack that a thread or a device takes at once."""

_FAILED = {"f": np.nan, "c": complex(np.nan, np.nan)}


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
        on_gpu: The methods that, if it has them, need nothing but kernels that a GPU can run.
        has_sides: Whether the second operand is right-hand sides. One that is not finite then leaves the others solved.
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
    on_gpu: tuple[str, ...] = ("lanes", "rows")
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
        reproducible: Whether "auto" waits for the compiler, so that its choice depends on the job alone.
        tile: The width of a tile, for the methods that have tiles.
        strassen: Whether `matmul` uses Strassen-Winograd for large products; or the least size at which it does.
        threads, device: As for `flow.Runtime`.
        cluster, resume: Dask workers to run on, and a folder of checkpoints.
        grid: The rows and columns of workers that hold one large matrix. By default the tuner chooses them.
    """

    errors: str = "raise"
    method: str = "auto"
    precision: str = "double"
    reproducible: bool = False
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

    def least_warps(self) -> int:
        """The warps that a launch needs to be worth the call's device, or 0 if it has none."""
        if not self.names_device or self.cluster is not None:
            return flow.least_items()
        with flow.Runtime(self.threads, self.device):
            return flow.least_items()


class Stack:
    """The operands, whose leading axes broadcast against each other.

    Attributes:
        method: The name of the method that is to run.
        waits: Whether it runs even if its kernels must first be compiled.
        shape, size: The leading axes, and the number of matrices.
        rows, columns: The shape of each matrix of the first operand.
        order, length: The shorter and the longer of those two.
        sides: The number of right-hand sides, which are the columns of the second operand.
        dtype, real: The type of an entry, and that of its real part.
        home: The name of the GPU that holds an operand, and is to hold the results; or None.
        status: For each matrix in turn, 0 or the reason why it failed. It is None while none has.
    """

    def __init__(self, routine: Routine, operands: tuple[Array, ...], options: Options) -> None:
        a = operands[0]
        self.routine = routine
        self.operands = operands
        self.options = options
        self.method = options.method
        self.waits = options.method != "auto"
        self.shape = _leading_axes(operands)
        self.size = math.prod(self.shape)
        self.rows, self.columns = a.shape[-2:]
        self.sides = operands[1].shape[-1] if len(operands) > 1 else 1
        self.dtype = a.dtype
        self.real = REAL_TYPE[a.dtype]
        self.order = min(self.rows, self.columns)
        self.length = max(self.rows, self.columns)
        self.is_empty = not (self.size and self.order and self.sides)
        self.home = arrays.device_of(*operands)
        self.status: Array | None = None

    @property
    def widens(self) -> bool:
        """Whether the operands have single precision, and the work is to be done in double."""
        return self.real.char == "f" and self.routine.widens and self.options.precision == "double"

    def empty(self, *shape: int, dtype: Any = None) -> Array:
        """An uninitialised result that has this shape for each matrix."""
        return (arrays.empty if self.home else np.empty)(self.shape + shape, dtype or self.dtype)

    def move_to_host(self) -> None:
        self.operands = tuple(map(memory.to_host, self.operands))
        self.home = None

    def flat(self, a: Array) -> Array:
        """`a` with one leading axis. It is copied only if no single stride leads from each matrix to the next."""
        if a.shape[:-2] != self.shape:
            a = memory.broadcast(a, self.shape + a.shape[-2:])
        return memory.flattened(a, self.size)

    def seconds(self) -> float:
        """A rough estimate of the time on one core."""
        return self.lapack_seconds() if self.method not in ("lanes", "rows") else self.size * self._steps() * 5e-11

    def lapack_seconds(self) -> float:
        return self.size * (self._steps() * 6e-11 + self.routine.cost * 2e-7)

    def _steps(self) -> int:
        parts = 3 if self.dtype.kind == "c" else 1
        return self.rows * (self.columns + self.sides) * (self.order + 8) * self.routine.cost * parts

    def slices(self, threads: int) -> list[slice]:
        """Cuts the stack into at least two slices for each thread."""
        count = max(self.seconds() / LONGEST_SLICE, 2 * threads)
        return cuts(0, self.size, max(math.ceil(self.size / count), 1))

    def record(self, status: Array) -> None:
        self.status = status if np.count_nonzero(status) else None

    def finish(self, *results: Array) -> None:
        """Raises for the failed matrices, or sets their results to NaN, and their whole numbers to -1."""
        if self.status is None:
            return
        status = self.status.reshape(self.shape)
        if self.options.errors == "raise":
            raise failure(self.routine.name.removeprefix("unpacked_"), status)
        for result in results:
            memory.store(result, status != 0, _FAILED.get(result.dtype.kind, -1))


def _leading_axes(operands: tuple[Array, ...]) -> tuple[int, ...]:
    if len(operands) == 1:
        return operands[0].shape[:-2]
    shapes = {a.shape[:-2] for a in operands}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"stacks of shapes {' and '.join(str(a.shape) for a in operands)} don't broadcast") from None

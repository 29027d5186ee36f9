"""Runs one routine over a stack of matrices, in kernels or in LAPACK, and keeps a status for each matrix."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes import flow, lanes
from biolanes.flow import blas
from biolanes.lanes.matrices import COMPLEX, ORDER, SHARED, SHARED_BYTES
from biolanes.linalg.arrays import REAL_TYPE, Array, all_finite, check_choice
from biolanes.linalg.batched.kernels.stacks import NOT_FINITE, TILE_FORM
from biolanes.linalg.errors import ShapeError, failure
from biolanes.linalg.tuning import table as tuning

if TYPE_CHECKING:
    from biolanes.linalg.replay import Recording

WORTH_SHARING = 6e-4
LONGEST_SLICE = 0.02
"""Seconds. Less work than the first is not worth starting a thread for."""
OWN_FORM_FROM = 1000
"""With fewer matrices than this, a kernel for just their size could never repay its compilation."""
_MOST_LANES = 32
_FEWEST_SHARED = 4  # with fewer matrices, LAPACK's own threads do as well as slices
_THREADED_BLAS = 64 * 64  # entries from which BLAS may use threads of its own
_GPU_REGISTERS = 4  # the largest order at which every kernel fits them
_USUAL_THREADS = frozenset([None, *range(1, 257)])
ON_CPU = (None, "auto", "cpu")


class Stack:
    """The operands of one call, which broadcast against each other, and the options that all routines share.

    Args:
        routine: Its name in messages and in the tuning table.
        errors: "raise" for a `MatrixError` that lists the failed matrices, or "nan" to give NaN for those alone.
        method: "auto" for the tuner's choice, or "lanes", "lapack", or one of the routine's `methods`.
        tile: The width of a tile, for the methods that have one.
        strassen: Whether large products use Strassen-Winograd; or the least size of a product that does.
        cluster, resume: Dask workers to run on, and a folder of checkpoints.
        grid: The rows and columns of workers that hold one large matrix; by default the tuner's choice.
        recording: Where `replayed` wants the kernels that are run.
    """

    def __init__(
        self,
        routine: str,
        operands: tuple[Array, ...],
        methods: tuple[str, ...] = (),
        /,
        *,
        errors: str = "raise",
        method: str = "auto",
        tile: int | None = None,
        strassen: bool | int = False,
        threads: int | None = None,
        device: Any = "auto",
        cluster: Any = None,
        resume: Any = None,
        grid: tuple[int, int] | None = None,
        recording: "Recording | None" = None,
    ) -> None:
        a = operands[0]
        last = operands[-1]
        self.routine = routine
        self.operands = operands
        self.errors = errors
        self.threads = threads
        self.device = device
        self.shape = a.shape[:-2]
        if last.shape[:-2] != self.shape:
            self.shape = _broadcast(a, last)
        self.size = math.prod(self.shape)
        self.rows, self.columns = a.shape[-2:]
        self.sides = 1 if len(operands) == 1 else last.shape[-1]
        self.dtype, self.real = a.dtype, REAL_TYPE[a.dtype]
        self.status: Array | None = None  # flat; None while nothing has failed
        self.tile = tile
        self.strassen = strassen
        self.recording = recording
        self.coarse = None
        if (cluster is not None or resume is not None) and a.size and last.size:
            from biolanes.linalg.distributed import Coarse

            self.coarse = Coarse(cluster, resume, grid)
        if errors != "raise":
            check_choice("errors", errors, ("raise", "nan"))
        if (threads not in _USUAL_THREADS or device not in ON_CPU) and cluster is None:
            with flow.Runtime(threads, device):  # it names what is wrong with them
                pass
        if method == "auto":
            method = tuning.table().method(self, methods, device not in ON_CPU)
            if self.coarse:
                method = self.coarse.method(self, method, methods)
        else:
            check_choice("method", method, ("auto", "lanes", "lapack", *methods))
        self.method = method if a.size and last.size else "lapack"
        self.in_kernel = self.method in ("lanes", "rows")

    def empty(self, *shape: int, dtype: Any = None) -> Array:
        """A result with this shape for each matrix."""
        return np.empty(self.shape + shape, dtype or self.dtype)

    def flat(self, a: Array) -> Array:
        """An operand with one axis for the stack. It is copied only if no single step leads from matrix to matrix."""
        if a.shape[:-2] != self.shape:
            a = np.broadcast_to(a, self.shape + a.shape[-2:])
        return a if a.ndim == 3 else a.reshape(self.size, *a.shape[-2:])

    def launch(self, kernel: Any, entries: int, outputs: tuple[Array, ...], *options: Any) -> None:
        """Runs a kernel for the lanes, which needs room for so many entries a matrix, or its namesake for rows."""
        if self.coarse:
            return self.coarse.launch(self, kernel, entries, outputs, options)
        operands = list(map(self.flat, self.operands))
        status = np.zeros(self.size + _MOST_LANES, np.uint8)
        real = self.real
        size = self.size
        (rows, columns) = operands[0].shape[1:]
        by_rows = self.method == "rows"
        outputs = tuple([out.reshape(-1).view(real) if out.dtype.kind == "c" else out.ravel() for out in outputs])
        kernel = _for_rows(kernel) if by_rows else kernel

        def arguments(first: int, last: int) -> tuple[Any, ...]:
            width, form, work = self._for_rows(entries) if by_rows else self._for_lanes(kernel, entries)
            whole = last - first == size
            return (
                -((first - last) // width),
                form,
                (last - first, rows, columns, self.sides, status if whole else status[first : last + -last % width]),
                *[source(a if whole else a[first:last], real) for a in operands],
                *(outputs if whole else [out[len(out) // size * first : len(out) // size * last] for out in outputs]),
                *options,
                work,
            )

        if self.device in ON_CPU and (size < (2 if by_rows else _MOST_LANES) or self.seconds() < WORTH_SHARING):
            items, *packed = arguments(0, size)
            (run := kernel.bind(*packed))(0, items)
            if self.recording:
                self.recording.begin(run, items, operands, status)
        else:
            with flow.Runtime(self.threads, self.device) as runtime:
                if (
                    runtime.has_devices and not by_rows
                ):  # they have other numbers of lanes, so they get their own slices
                    self._in_slices(lambda first, last: flow.launch(kernel, *arguments(first, last)), _MOST_LANES)
                else:
                    flow.launch(kernel, *arguments(0, size))
        self.status = status[:size] if np.count_nonzero(status) else None

    def _for_lanes(self, kernel: Any, entries: int) -> tuple[int, int, Any]:
        """The matrices in an item, the form, and the workspace."""
        target = lanes.current_target()
        is_complex = self.dtype.kind == "c"
        order = self.rows if self.rows == self.columns and self.sides == 1 and not is_complex else 0
        form = COMPLEX * is_complex
        reals = entries * (1 + is_complex)
        width = _lanes(kernel, target, self.real)
        if target.threads == 1:
            form += ORDER * order * (self.size >= OWN_FORM_FROM and order in kernel.orders)
        elif 0 < order <= _GPU_REGISTERS:
            form = ORDER * order
        elif reals * self.real.itemsize <= SHARED_BYTES:
            form += SHARED
        return width, form, (0 if form > COMPLEX else reals, width)

    def _for_rows(self, entries: int) -> tuple[int, int, Any]:
        """Sheets take up to twice the lanes' entries, and up to eight cache lines of padding for each row."""
        is_complex = self.dtype.kind == "c"
        room = 2 * entries + 512 // self.real.itemsize * (max(self.rows, self.columns) + 16)
        return 1, TILE_FORM + COMPLEX * is_complex, room * (1 + is_complex)

    def follow_with(self, kernel: lanes.Kernel, *arguments: Any) -> None:
        """Runs a kernel whose item is one matrix on the results so far."""
        if self.size > 1 and self.seconds() >= WORTH_SHARING:
            return flow.launch(kernel, self.size, *arguments, threads=self.threads)
        (run := kernel.bind(*arguments))(0, self.size)
        if self.recording:
            self.recording.add(run, self.size)

    def apply(
        self, function: Callable[..., Any], reason: int, *, stacked: bool = True, checked: bool = False
    ) -> tuple[Array, ...]:
        """The results of a function of the operands that raises `LinAlgError` for a matrix that fails for `reason`.

        Args:
            stacked: Whether the function takes stacks itself.
            checked: Whether a first result that is not finite is a failure too.
        """
        if self.coarse:
            return self.coarse.apply(self, function, reason, stacked, checked)

        if self.threads == 1 and self.rows * self.columns >= _THREADED_BLAS:
            function = one_blas_thread()(function)

        def attempt(*operands: Array) -> tuple[Array, ...] | None:
            # Those notice for themselves, and can't afford another pass over the matrix.
            if self.method not in ("mixed", "tall", "strips") and not all(map(all_finite, operands)):
                return None
            try:
                results = (
                    function(*operands) if stacked or operands[0].ndim == 2 == operands[-1].ndim else loop(operands)
                )
            except LinAlgError:
                return None
            results = results if isinstance(results, tuple) else (results,)
            return None if checked and not all_finite(results[0]) else results

        def loop(operands: tuple[Array, ...]) -> tuple[Array, ...]:
            return _stacked([function(*each) for each in zip(*operands, strict=True)])

        def run(first: int, last: int) -> tuple[Array, ...]:
            operands = [a[first:last] for a in flat]
            if last - first > 1 and (results := attempt(*operands)) is not None:
                return results
            each = [attempt(*matrices) for matrices in zip(*operands, strict=True)]
            for index, result in enumerate(each, first):
                status[index] = 0 if result else reason if all(all_finite(a[index]) for a in flat) else NOT_FINITE
            if None in each and self.errors == "raise":
                return ()
            filler = next(filter(None, each), None) or stand_in()
            return _stacked([result or filler for result in each])

        def stand_in() -> tuple[Array, ...]:
            results = attempt(*(np.eye(*a.shape[-2:], dtype=a.dtype) for a in self.operands))
            assert results is not None
            return results

        whole = not self.shape or (stacked and self.seconds() < WORTH_SHARING)
        if whole and (results := attempt(*self.operands)) is not None:
            return results
        if self.size == 1 and not whole and (results := attempt(*[a.reshape(a.shape[-2:]) for a in self.operands])):
            return tuple([np.asarray(result).reshape(self.shape + result.shape) for result in results])
        flat = list(map(self.flat, self.operands))
        status = np.zeros(self.size, np.uint8)
        if not self.shape:
            self.status = status + (reason if all(map(all_finite, flat)) else NOT_FINITE)
            self.finish()
            return tuple(map(np.array, stand_in()))
        if not self.size:
            return tuple(np.empty(self.shape + np.shape(result), result.dtype) for result in stand_in())
        pieces = self._in_slices(run, 1) if self.method in ("lapack", "bisection") else [run(0, self.size)]
        self.status = status if np.count_nonzero(status) else None
        self.finish()
        joined = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        return tuple([result.reshape(self.shape + result.shape[1:]) for result in joined])

    def finish(self, *results: Array) -> None:
        """Raises for the failed matrices, or sets their results to NaN (whole numbers to -1)."""
        if self.status is not None:
            status = self.status.reshape(self.shape)
            if self.errors == "raise":
                raise failure(self.routine, status)
            for result in results:
                result[status != 0] = {"f": np.nan, "c": complex(np.nan, np.nan)}.get(result.dtype.kind, -1)

    def seconds(self) -> float:
        """A rough guess at one core's time."""
        entries = self.rows * (self.columns + self.sides)
        steps = entries * (min(self.rows, self.columns) + 8) * tuning.WEIGHTS.get(self.routine, 1)
        return self.size * (steps * self.dtype.itemsize * 5e-12 if self.in_kernel else steps * 6e-11 + 1e-7)

    def _in_slices(self, run: Callable[[int, int], Any], multiple: int) -> list[Any]:
        """The results of `run(first, last)`, on threads if that is worth it."""
        seconds = self.seconds()
        portable = self.method == "lanes"
        if not portable and (self.size < _FEWEST_SHARED or seconds < 3 * WORTH_SHARING):
            return [run(0, self.size)]
        with flow.Runtime(self.threads, self.device) as runtime:
            if not portable and self.size < 2 * runtime.threads:
                return [run(0, self.size)]
            # One thread takes one slice, since joining the pieces would cost a copy.
            slices = max(seconds / LONGEST_SLICE, 2 * runtime.threads) if portable or runtime.threads > 1 else 1
            step = math.ceil(self.size / slices / multiple) * multiple
            edges = itertools.pairwise([*range(0, self.size, step), self.size])
            return list(flow.map(lambda ends: run(*ends), edges, name=self.routine, portable=portable))


@functools.cache
def _lanes(kernel: lanes.Kernel, target: lanes.Target, real: np.dtype[Any]) -> int:
    return kernel.lanes(target, real)


@functools.cache
def _for_rows(kernel: lanes.Kernel) -> lanes.Kernel:
    return getattr(
        import_module(kernel.function.__module__.replace(".batched.", ".blocked.")), kernel.function.__name__
    )


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Also for the small calls between steps, after which BLAS's threads would spin on the workers' cores."""
    blas.hold()
    try:
        yield
    finally:
        blas.release()


def _broadcast(a: Array, b: Array) -> tuple[int, ...]:
    if a.ndim == 2 or b.ndim == 2:
        return a.shape[:-2] or b.shape[:-2]
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ShapeError(f"stacks of shapes {a.shape} and {b.shape} don't broadcast") from None


def _stacked(each: list[Any]) -> tuple[Array, ...]:
    columns: Iterable[Any] = zip(*each, strict=True) if isinstance(each[0], tuple) else (each,)
    return tuple(map(np.array, columns))


def source(a: Array, real: np.dtype[Any]) -> tuple[Array, int, int, int]:
    """A flat stack as the kernels' `Source`, without a copy unless a step is negative or splits an element."""
    size = real.itemsize
    if not a.flags.c_contiguous:
        steps = [step * (length > 1) for step, length in zip(a.strides, a.shape, strict=True)]
        if a.flags.aligned and all(step >= 0 and step % a.itemsize == 0 for step in steps):
            length = sum(step * (length - 1) for step, length in zip(steps, a.shape, strict=True)) // a.itemsize + 1
            data = np.lib.stride_tricks.as_strided(a, (length,), (a.itemsize,), writeable=False)
            return data.view(real), steps[0] // size, steps[1] // size, steps[2] // size
    parts = a.itemsize // size
    (_, rows, columns) = a.shape
    return a.ravel() if parts == 1 else a.ravel().view(real), rows * columns * parts, columns * parts, parts

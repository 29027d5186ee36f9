"""Chooses the method for a call, from the options and the tuning table, and runs it."""

import bisect
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from biolanes import flow
from biolanes.linalg import compiling, distributed, running
from biolanes.linalg.arrays import Array, check_choice
from biolanes.linalg.launches import WARP
from biolanes.linalg.plain import MANY_SIDES
from biolanes.linalg.stack import Options, Results, Routine, Stack
from biolanes.linalg.tuning.table import ORDERS, Table, current_table

LARGEST_SMALL = 96
"""One matrix with no dimension above this goes to LAPACK, which is done by the time that a kernel has started."""

SHORTEST_IN_KERNELS = 4e-5
"""A stack that LAPACK is expected to finish in fewer seconds would not repay the launch of a kernel."""

LARGEST_REFACTORED = 4
"""Up to this order, factoring one matrix again in each lane costs less than rearranging its right-hand sides."""

TALL = 8
WIDEST_TALL = 512
"""A matrix counts as tall if it has `TALL` rows or more for each column, and at most `WIDEST_TALL` columns."""

LONGEST_BY_ROWS = 1 << 18
"""The method "rows" pads each row, so a very long and thin matrix would need many times its own memory."""

TILED_FROM = 1024
"""With a cluster, checkpoints or a device, a matrix of at least this order is factored by tiles."""

LARGEST_IN_GPU_LANES = 8
"""On a GPU, a larger matrix is shared by a warp, if its routine has the method "rows"."""

LARGEST_ON_GPU = 128
LONGEST_ON_GPU = 4096
"""A matrix of a higher order, or with a longer dimension, is too much work for a lane or a warp."""

_DEFAULTS = Options()


def checked_options(keywords: dict[str, Any], methods: Collection[str] = ("lanes", "lapack")) -> Options:
    if not keywords:
        return _DEFAULTS
    try:
        options = Options(**keywords)
    except TypeError:
        unknown = next(name for name in keywords if name not in Options._fields)
        known = ", ".join(Options._fields)
        raise TypeError(f"unexpected keyword argument {unknown!r}; the options of all routines are {known}") from None
    check_choice("errors", options.errors, ("raise", "nan"))
    check_choice("method", options.method, ("auto", *methods))
    check_choice("precision", options.precision, ("double", "single"))
    is_plain = not options.names_device and (options.threads is None or options.threads == 1)
    if not is_plain and options.cluster is None:
        with flow.Runtime(options.threads, options.device):  # it names what is wrong with them
            pass
    return options


def placement(keywords: dict[str, Any]) -> dict[str, Any]:
    """The options that a routine hands on to those that it is made of."""
    return {name: keywords[name] for name in ("threads", "device", "reproducible") if name in keywords}


def prepare(routine: Routine, operands: tuple[Array, ...], keywords: dict[str, Any], without: str = "") -> Stack:
    """The operands as a stack whose method is settled. `without` is a method that can't serve this call."""
    methods = [name for name in routine.methods if name != without] if without else routine.methods
    stack = Stack(routine, operands, checked_options(keywords, methods))
    if stack.is_empty:
        stack.method = "lapack"
    elif stack.method == "auto":
        for_device = _method_for_device(stack, methods)
        stack.method = for_device or _tuned_method(stack, methods, current_table())
        stack.waits = bool(for_device) or stack.options.reproducible
        is_large = stack.size == 1 and stack.order >= TILED_FROM
        if is_large and stack.options.is_distributed and routine.on_grid and stack.method != "tall":
            stack.method = "tiles"
    if stack.home and (stack.options.is_distributed or not _has_gpu_kernel(stack, stack.method)):
        stack.move_to_host()
    return stack


def compute(stack: Stack, **settings: Any) -> Results:
    """The results of the stack's method. Those of the matrices that have a status are meaningless."""
    if stack.options.is_distributed and not stack.is_empty:
        return distributed.compute(stack, settings)
    needs_kernels = stack.method != "lapack" or stack.routine.without_kernels
    if needs_kernels and not stack.waits:
        return compiling.run_without_waiting(stack, settings)
    return running.run(stack, settings)


def run(stack: Stack, **settings: Any) -> Results:
    """Like `compute`, but failed matrices raise or give NaN, as the option `errors` says."""
    results = compute(stack, **settings)
    stack.finish(*results)
    return results


def shares_one_matrix(stack: Stack) -> bool:
    """Whether a stack of right-hand sides is best solved `side_by_side`. The smallest are quicker in the lanes."""
    if stack.size < 2 or stack.is_empty or stack.home:
        return False
    if any(math.prod(a.shape[:-2]) > 1 for a in (stack.operands[0], *stack.operands[2:])):
        return False
    is_tiny = stack.method == "lanes" and stack.length <= LARGEST_REFACTORED
    return not is_tiny and stack.options.method == "auto" and not stack.options.is_distributed


def side_by_side(stack: Stack) -> Stack:
    """One matrix, with all the stack's right-hand sides as the columns of one. If it fails, that raises."""
    a, b, *more = stack.operands
    columns = np.moveaxis(b, -2, 0).reshape(stack.rows, -1)
    a, *more = (each.reshape(each.shape[-2:]) for each in (a, *more))
    return prepare(stack.routine, (a, columns, *more), stack.options._replace(errors="raise")._asdict())


def restacked(stack: Stack, columns: Array) -> Array:
    """A result of `side_by_side` with the stack's leading axes."""
    return np.ascontiguousarray(np.moveaxis(columns.reshape(len(columns), *stack.shape, stack.sides), 0, -2))


def _has_gpu_kernel(stack: Stack, method: str) -> bool:
    is_small = stack.order <= LARGEST_ON_GPU and max(stack.length, stack.sides) <= LONGEST_ON_GPU
    return method in stack.routine.methods and method in stack.routine.on_gpu and is_small


def _method_for_device(stack: Stack, methods: Collection[str]) -> str | None:
    """The method if the operands are on a GPU, or if there is a device and they are worth sending to it."""
    if not stack.home and stack.size == 1 and not stack.options.names_device:
        return None
    if not stack.home and not (least := stack.options.least_warps()):
        return None
    if stack.order >= TILED_FROM and "tiles" in methods and not stack.home:
        return "tiles"
    method = "rows" if stack.order > LARGEST_IN_GPU_LANES and _has_gpu_kernel(stack, "rows") else "lanes"
    if not _has_gpu_kernel(stack, method):
        flow.kept_on_cpu(f"{stack.routine.name} of {stack.rows:,} x {stack.columns:,} matrices has no kernel for it")
        return None
    if stack.home or stack.size >= (fewest := least * (WARP if method == "lanes" else 1)):
        return method
    flow.kept_on_cpu(f"a stack needs {fewest:,} matrices to fill it")
    return None


def _tuned_method(stack: Stack, methods: Collection[str], table: Table) -> str:
    name = stack.routine.tuned_as or stack.routine.name
    options = stack.options
    if "strassen" in methods and options.strassen and not _suits_lanes(stack, name, table):
        return "strassen"
    if stack.size == 1 and max(stack.length, stack.sides) <= LARGEST_SMALL:
        return "lapack"
    if stack.lapack_seconds() < SHORTEST_IN_KERNELS or _is_mostly_sides(stack):
        return "lapack"
    if _suits_lanes(stack, name, table):
        return "lanes"
    least = table.least.get(name, {})
    if "tall" in methods and _is_tall(stack) and 0 < least["tall"] <= stack.rows * stack.columns:
        return "tall"
    if "rows" in methods and _suits_rows(stack, table.rows[name][stack.dtype.char]):
        return "rows"
    return next((method for method in reversed([*methods]) if _repays(stack, method, least.get(method, 0))), "lapack")


def _suits_lanes(stack: Stack, name: str, table: Table) -> bool:
    """Whether there are enough matrices of this size. The size counts the further right-hand sides too."""
    place = bisect.bisect_left(ORDERS, math.isqrt(stack.rows * (stack.columns + stack.sides - 1)))
    if stack.routine.name == "square_matmul":
        return True
    if name not in table.fewest or place == len(ORDERS):
        return False
    return 0 < table.fewest[name][stack.dtype.char][place] <= stack.size


def _is_mostly_sides(stack: Stack) -> bool:
    """Whether it is one least-squares problem with so many right-hand sides that BLAS's products decide the time."""
    return stack.routine.name == "lstsq" and stack.size == 1 and stack.sides >= max(MANY_SIDES, 4 * stack.order)


def _is_tall(stack: Stack) -> bool:
    """The SVD of a wide matrix is that of its transpose, so a wide one counts there too."""
    has_the_shape = stack.rows > stack.columns or stack.routine.name in ("svd", "svdvals")
    return has_the_shape and stack.length >= TALL * stack.order and stack.order <= WIDEST_TALL


def _suits_rows(stack: Stack, largest: int) -> bool:
    """Whether the work is at most twice that of the largest square matrix for which the rows win."""
    steps = stack.order**2 * (stack.length + stack.sides - 1)
    return stack.order <= largest and stack.length <= LONGEST_BY_ROWS and steps <= 2 * largest**3


def _repays(stack: Stack, method: str, least: int) -> bool:
    """Whether a method for large matrices, which beats LAPACK from order `least` on, suits this one."""
    if method == "tall":
        return False
    depth = stack.length if method in ("tiles", "strips") else stack.order
    return 0 < least**3 <= stack.order**2 * depth

"""The methods "lanes" and "rows". Each function makes room for a routine's results, and launches its kernel.

A routine's batched and blocked kernels take the same arguments, so one function serves both.
"""

import numpy as np

from biolanes import flow
from biolanes.lanes import Kernel
from biolanes.linalg.launches import WARP, is_batched, launch, source
from biolanes.linalg.limits import GRADED
from biolanes.linalg.stack import Results, Stack


def solve(kernel: Kernel, stack: Stack) -> Results:
    x = stack.empty(stack.rows, stack.sides)
    launch(kernel, stack, stack.rows * (stack.rows + stack.sides + 2), (x,))
    return (x,)


def solve_triangular(kernel: Kernel, stack: Stack, lower: bool, unit: bool) -> Results:
    x = stack.empty(stack.rows, stack.sides)
    launch(kernel, stack, stack.rows * (stack.rows + stack.sides), (x,), lower, unit)
    return (x,)


def solve_by_lu(kernel: Kernel, stack: Stack, transposed: bool) -> Results:
    x = stack.empty(stack.rows, stack.sides)
    launch(kernel, stack, stack.rows * (stack.rows + stack.sides + 1), (x,), transposed)
    return (x,)


def invert(kernel: Kernel, stack: Stack) -> Results:
    inverse = stack.empty(stack.rows, stack.rows)
    launch(kernel, stack, stack.rows * (2 * stack.rows + 4), (inverse,))
    return (inverse,)


def cholesky(kernel: Kernel, stack: Stack) -> Results:
    lower = stack.empty(stack.rows, stack.rows)
    launch(kernel, stack, stack.rows * (stack.rows + 2), (lower,))
    return (lower,)


def change_factor(kernel: Kernel, stack: Stack, adds: bool) -> Results:
    """The transpose of the updated or downdated Cholesky factor."""
    columns = stack.empty(stack.rows, stack.rows)
    padding = 0 if is_batched(kernel) else WARP  # the blocked kernel keeps each vector as a row of its own
    launch(kernel, stack, stack.rows**2 + (stack.rows + padding) * stack.sides, (columns,), adds)
    return (columns,)


def lu(kernel: Kernel, stack: Stack) -> Results:
    factors = stack.empty(stack.rows, stack.columns)
    swaps = stack.empty(stack.order, dtype=np.int32)
    launch(kernel, stack, stack.rows * stack.columns + stack.order, (factors, swaps))
    return factors, swaps


def determinant(kernel: Kernel, stack: Stack, logarithms: bool) -> Results:
    values = stack.empty()
    magnitudes = stack.empty(dtype=stack.real) if logarithms else stack.empty(0, dtype=stack.real)
    launch(kernel, stack, stack.rows * (stack.rows + 1), (values, magnitudes))
    return (values, magnitudes) if logarithms else (values,)


def multiply(kernel: Kernel, stack: Stack) -> Results:
    product = stack.empty(stack.rows, stack.sides)
    launch(kernel, stack, stack.rows * stack.columns + (stack.rows + stack.columns) * stack.sides, (product,))
    return (product,)


def multiply_in_place(kernel: Kernel, stack: Stack) -> Results:
    product = stack.empty(stack.rows, stack.rows)
    shape = (-1, stack.rows, stack.rows)
    a, b = (
        np.ascontiguousarray(x if x.size == stack.rows**2 else stack.flat(x)).reshape(shape) for x in stack.operands
    )
    seconds = stack.size * stack.rows**2 * 1e-9
    flow.launch(
        kernel, stack.size, stack.rows, a, b, product.reshape(shape), threads=stack.options.threads, seconds=seconds
    )
    return (product,)


def exponential(kernel: Kernel, stack: Stack) -> Results:
    result = stack.empty(stack.rows, stack.rows)
    launch(kernel, stack, 6 * stack.rows**2, (result,))
    return (result,)


def qr(kernel: Kernel, stack: Stack, mode: str, pivoting: bool = False) -> Results:
    """Q unless `mode` is "r", then R, and with `pivoting` the order of the columns."""
    kept = stack.rows if mode == "complete" else stack.order
    width = 0 if mode == "r" else kept
    pivots = stack.columns if pivoting else 0
    q = stack.empty(stack.rows, width)
    r = stack.empty(kept, stack.columns)
    order = stack.empty(pivots, dtype=np.int32)
    no_further_columns = () if is_batched(kernel) else (source(np.empty((0, 0, 0), stack.dtype)), 0)
    entries = stack.rows * (stack.columns + width) + kept + 2 * pivots
    launch(kernel, stack, entries, (q, r, order), width, *no_further_columns)
    factors = (r,) if mode == "r" else (q, r)
    return (*factors, order) if pivoting else factors


def lstsq(kernel: Kernel, stack: Stack, rcond: float) -> Results:
    """x, the squared residuals, the ranks, and triangles that have the matrices' singular values."""
    order = stack.order
    sides = stack.sides
    is_wide = stack.rows < stack.columns
    x = stack.empty(stack.columns, sides)
    residuals = stack.empty(sides, dtype=stack.real)
    triangles = stack.empty(order, order)
    entries = stack.length * (order + sides) + 3 * order + sides
    if not is_batched(kernel):
        entries += order * (order + sides)
    launch(kernel, stack, entries, (x, residuals, triangles), rcond, is_wide, transposed=is_wide)
    return x, residuals, np.full(stack.shape, order, np.int32), triangles


def eigh(kernel: Kernel, stack: Stack, vectors: bool) -> Results:
    order = stack.rows
    kept = order if vectors else 0
    values = stack.empty(order, dtype=stack.real)
    columns = stack.empty(kept, order)
    launch(kernel, stack, order * (order + kept + 4), (values, columns), GRADED[stack.real.char])
    return (values, columns) if vectors else (values,)


def eig(kernel: Kernel, stack: Stack, vectors: bool) -> Results:
    """The results are complex, whatever the matrices are."""
    order = stack.rows
    kept = order if vectors else 0
    dtype = np.result_type(stack.dtype, np.complex64)
    values = stack.empty(order, dtype=dtype)
    columns = stack.empty(kept, order, dtype=dtype)
    launch(kernel, stack, order * (order + 7 * kept + 4), (values, columns), GRADED[stack.real.char])
    return (values, columns) if vectors else (values,)


def svd(kernel: Kernel, stack: Stack, full: bool, vectors: bool) -> Results:
    """The kernel takes a wide matrix as its transpose, so that U and V* change places."""
    order = stack.order
    length = stack.length
    is_wide = stack.rows < stack.columns
    kept = order if vectors else 0
    width = length if vectors and full else kept
    longer = stack.empty(width, length) if is_wide else stack.empty(length, width)
    values = stack.empty(order, dtype=stack.real)
    shorter = stack.empty(kept, order)
    entries = length * (order + width) + order * (kept + 4)
    launch(
        kernel, stack, entries, (longer, values, shorter), width, is_wide, GRADED[stack.real.char], transposed=is_wide
    )
    if not vectors:
        return (values,)
    return (shorter, values, longer) if is_wide else (longer, values, shorter)

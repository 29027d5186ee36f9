"""Turns packed LU and LDL* factors into the separate matrices that SciPy's `lu` and `ldl` return."""

from typing import Any

import numpy as np

from biolanes import flow
from biolanes.lanes import Kernel
from biolanes.linalg import plain
from biolanes.linalg.batched.kernels.unpacking import unpack_ldl, unpack_lu
from biolanes.linalg.looping import by_lapack
from biolanes.linalg.stack import Method, Results, Stack


def lu(factorise: Method, stack: Stack, p_indices: bool) -> Results:
    """A method of `lu`, from one of `lu_factor`: P, as a matrix or as indices, and L and U."""
    if not (packed := factorise(stack)):
        return ()
    factors, swaps = packed
    # L and U keep the memory order of the factors, which is quicker to copy.
    in_fortran_order = not factors.flags.c_contiguous and factors.mT.flags.c_contiguous  # as LAPACK leaves it
    if in_fortran_order:
        factors = factors.mT
    rows, columns = factors.shape[-2:]
    below = stack.empty(rows, stack.order)
    above = stack.empty(stack.order, columns)
    places = stack.empty(stack.rows, dtype=np.int64)
    p = stack.empty(0 if p_indices else stack.rows, stack.rows, dtype=stack.real)
    _launch(
        unpack_lu,
        stack,
        np.ascontiguousarray(stack.flat(factors)),
        swaps.reshape(stack.size, stack.order),
        in_fortran_order,
        stack.flat(below),
        stack.flat(above),
        places.reshape(stack.size, stack.rows),
        stack.flat(p),
    )
    lower, upper = (above.mT, below.mT) if in_fortran_order else (below, above)
    return places if p_indices else p, lower, upper


def ldl(stack: Stack, hermitian: bool) -> Results:
    """The method "lapack" of `ldl`: the outer factor, D, and the order of rows that makes the outer one triangular."""
    columns, pivots = by_lapack(plain.ldl)(stack, hermitian=hermitian)
    transposed = np.zeros(columns.shape, stack.dtype)
    d = np.zeros(columns.shape, stack.dtype)
    order = np.empty(pivots.shape, np.int64)
    _launch(
        unpack_ldl,
        stack,
        stack.flat(columns),
        pivots.reshape(stack.size, stack.rows),
        hermitian,
        stack.flat(transposed),
        stack.flat(d),
        order.reshape(stack.size, stack.rows),
    )
    return transposed.mT, d, order


def _launch(kernel: Kernel, stack: Stack, *arguments: Any) -> None:
    flow.launch(kernel, stack.size, *arguments, threads=stack.options.threads, seconds=stack.seconds())

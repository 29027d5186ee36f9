"""The second stage of a reduction: from a band to three or two diagonals, by chasing each bulge off the end.

Item s is the sweep that clears column or row s, and the sweeps must run in order. Entry (i, j) of the matrix is
`data[i + j * pitch]`, which is LAPACK's band storage seen as a dense matrix, so that BLAS can work on its blocks.
"""

from typing import NamedTuple

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1
from biolanes.lanes.foreign import call_fortran
from biolanes.linalg.batched.kernels.stacks import Number

LEFT = ord("L")
RIGHT = ord("R")
LOWER = ord("L")


class Routines(NamedTuple):
    """The addresses of these routines of BLAS and LAPACK."""

    larfg: int
    larf: int
    hemv: int
    her2: int


class Band(NamedTuple):
    """A band of `width` diagonals beside the main one, with room for the bulges."""

    data: Array1[Number]  # type: ignore[valid-type]
    pitch: int
    order: int
    width: int


class Reflectors(NamedTuple):
    """Sweep s keeps its k-th reflector in `v[s]` at the rows that it acts on, and in `tau[s, k]`.

    With a single row, each sweep overwrites the last.
    """

    v: Array2[Number]  # type: ignore[valid-type]
    tau: Array2[Number]  # type: ignore[valid-type]


def clear(routines: Routines, x: Array1[Number], step: int, v: Array1[Number], tau: Array1[Number]) -> None:
    """Finds the reflector (v, tau) that zeroes all but the first of `len(v)` entries of x, and applies it to x."""
    call_fortran(routines.larfg, len(v), x, x[step:], step, tau)
    v[0] = 1
    for i in range(1, len(v)):
        v[i] = x[i * step]
        x[i * step] = 0


@ln.kernel()
def chase_hermitian(item: int, routines: Routines, band: Band, kept: Reflectors, work: Work1[Number]) -> None:
    """One sweep towards a tridiagonal matrix, on the lower triangle. `work` has `width` entries."""
    data, pitch, order, width = band
    vs = kept.v[item % len(kept.v)]
    taus = kept.tau[item % len(kept.v)]
    scalar = ln.scratch(data.dtype, 2)
    column = item
    first = item + 1
    step = 0
    while first < order:
        length = min(width, order - first)
        v = vs[first : first + length]
        tau = taus[step:]
        corner = data[first + first * pitch :]
        clear(routines, data[first + column * pitch :], 1, v, tau)
        scalar[0] = tau[0].conjugate()
        scalar[1] = 0
        rest = data[first + (column + 1) * pitch :]
        call_fortran(routines.larf, LEFT, length, first - column - 1, v, 1, scalar, rest, pitch, work)
        # H* A H = A - v w* - w v*, where w = p - (tau / 2) (p* v) v and p = tau A v.
        call_fortran(routines.hemv, LOWER, length, tau, corner, pitch, v, 1, scalar[1:], work, 1)
        overlap = scalar[1]
        for i in range(length):
            overlap += work[i].conjugate() * v[i]
        scalar[0] = -1
        scalar[1] = overlap * tau[0] * 0.5
        for i in range(length):
            work[i] -= scalar[1] * v[i]
        call_fortran(routines.her2, LOWER, length, scalar, v, 1, work, 1, corner, pitch)
        below = min(width, order - first - length)
        call_fortran(routines.larf, RIGHT, below, length, v, 1, tau, corner[length:], pitch, work)
        column = first
        first += length
        step += 1


@ln.kernel()
def chase_upper(
    item: int, routines: Routines, band: Band, left: Reflectors, right: Reflectors, work: Work1[Number]
) -> None:
    """One sweep from an upper band towards a bidiagonal matrix. `work` has twice `width` entries."""
    data, pitch, order, width = band
    slot = item % len(left.v)
    scalar = ln.scratch(data.dtype, 1)
    row = item
    first = item + 1
    step = 0
    while first < order:
        length = min(width, order - first)
        x = data[row + first * pitch :]
        v = right.v[slot][first : first + length]
        tau = right.tau[slot][step:]
        for j in range(length):
            x[j * pitch] = x[j * pitch].conjugate()
        clear(routines, x, pitch, v, tau)
        call_fortran(routines.larf, RIGHT, first + length - row - 1, length, v, 1, tau, x[1:], pitch, work)
        x = data[first + first * pitch :]
        v = left.v[slot][first : first + length]
        tau = left.tau[slot][step:]
        clear(routines, x, 1, v, tau)
        scalar[0] = tau[0].conjugate()
        beyond = min(length + width, order - first) - 1
        call_fortran(routines.larf, LEFT, length, beyond, v, 1, scalar, x[pitch:], pitch, work)
        row = first
        first += length
        step += 1

"""The eigenvalues of one symmetric tridiagonal matrix by bisection, with one eigenvalue in each lane."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Vector
from biolanes.lanes import matrices as mx

RUN = 8
"""The minors are rescaled after this many steps of the recurrence."""
LEAST_COUPLING = 1e-12
"""The least entry beside the diagonal. A step shrinks a minor by at most its square, so a run can't underflow."""


def count_below(d: Array1[np.float64], squares: Array1[np.float64], x: Vector) -> Vector:
    """The number of eigenvalues below x, by Sturm's sequence.

    That is the number of changes of sign among the leading minors p[k] = (d[k] - x) p[k - 1] - squares[k] p[k - 2].
    Their ratios would need no rescaling, but a division takes several times as long as this whole step.
    """
    before = ln.splat(0, np.float64)
    minor = ln.splat(1, np.float64)
    changes = signs = ln.splat(0, np.uint64)
    for first in range(0, len(d), RUN):
        for k in range(RUN):
            before, minor = minor, mx.add_product(before * -squares[first + k], d[first + k] - x, minor)
            signs = signs << 1 | ln.reinterpret(minor, np.uint64) >> 63
        changes += ln.count_ones((signs ^ signs >> 1) & (1 << RUN) - 1)
        exponents = ln.reinterpret(abs(before) + abs(minor), np.uint64) & 2047 << 52
        scale = ln.reinterpret((2046 << 52) - exponents, np.float64)
        before = before * scale
        minor = minor * scale
    return ln.convert(changes, np.int64)


@ln.kernel(lanes=np.float64, unroll=4, cpu_only=True)
def bisect(
    item: int, d: Array1[np.float64], squares: Array1[np.float64], skipped: int, steps: int, values: Array1[np.float64]
) -> None:
    """Halves (-1, 1) `steps` times for each eigenvalue after the `skipped` smallest.

    `squares[k]` is that of the entry left of `d[k]`. Both have whole runs, and `values` whole vectors.
    """
    wanted = ln.iota(np.int64) + (skipped + item * ln.count())
    x = ln.splat(0, np.float64)
    reach = 0.5
    for _ in range(steps):
        x = ln.select(count_below(d, squares, x) > wanted, x - reach, x + reach)
        reach *= 0.5
    ln.store(values, item * ln.count(), x)

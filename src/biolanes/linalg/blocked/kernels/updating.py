"""The kernel of `updating.py` for one factor at a time, with its columns across the lanes."""

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Work1
from biolanes.lanes import matrices as mx
from biolanes.linalg.batched.kernels.stacks import INDEFINITE, Batch, Source
from biolanes.linalg.batched.kernels.updating import apply_turn, find_turn
from biolanes.linalg.blocked.kernels import views as sheets
from biolanes.linalg.blocked.kernels.views import after, given, load, read, sheet_kernel, spread, store, turned


@sheet_kernel
def change_factor(
    item: int, form: int, batch: Batch, a: Source, b: Source, columns: Array1[Real], adds: bool, work: Work1[Real]
) -> None:
    """The transposed factor of a a* +- b b*, from the lower triangle of a."""
    kind = mx.storage(work, form)
    order = batch.rows
    fine = True
    m = after(sheets.workspace(kind, work), order, order)
    x = after(m, batch.sides, order)
    peak = read(m, turned(given(kind, a, item, order, order), False))
    peak = ln.maximum(peak, read(x, turned(given(kind, b, item, order, batch.sides), False)))
    for k in range(order):
        for i in range(x.rows):
            turn, possible = find_turn(kind, spread(m, k, k), spread(x, i, k), adds)
            fine &= ln.all_of(possible)
            for j in range(k & -ln.count(), order, ln.count()):
                column, rest = apply_turn(turn, load(m, k, j), load(x, i, j), adds)
                store(m, k, j, column)
                store(x, i, j, rest)
        for j in range(0, k, ln.count()):
            store(m, k, j, mx.where(ln.iota(kind.dtype) >= k - j, load(m, k, j), 0.0))
    sheets.copy(sheets.result(m, columns, item), m)
    sheets.report(item, batch, peak, fine, INDEFINITE)

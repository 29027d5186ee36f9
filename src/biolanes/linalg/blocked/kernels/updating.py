"""The kernel of `batched.kernels.updating`, for one factor at a time, with its columns across the lanes."""

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real
from biolanes.lanes import matrices as mx
from biolanes.linalg.batched.kernels.stacks import Batch, Source
from biolanes.linalg.batched.kernels.updating import apply_rotation, find_rotation
from biolanes.linalg.blocked.kernels import views
from biolanes.linalg.blocked.kernels.views import (
    Workspace,
    after,
    blocked_kernel,
    broadcast,
    load,
    operand,
    read,
    store,
    transposed,
)
from biolanes.linalg.errors import INDEFINITE


@blocked_kernel
def change_factor(
    item: int,
    form: int,
    room: int,
    batch: Batch,
    a: Source,
    b: Source,
    columns: Array1[Real],
    adds: bool,
    work: Workspace,
) -> None:
    """The transposed factor of a a* +- b b*, from the lower triangle of a."""
    kind = mx.storage(work.reals, form)
    order = batch.rows
    succeeded = True
    m = after(views.first_view(kind, room, work), order, order)
    x = after(m, batch.sides, order)
    max_abs = read(m, transposed(operand(kind, a, item, order, order)))
    max_abs = ln.maximum(max_abs, read(x, transposed(operand(kind, b, item, order, batch.sides))))
    for k in range(order):
        for i in range(x.rows):
            rotation, possible = find_rotation(kind, broadcast(m, k, k), broadcast(x, i, k), adds)
            succeeded &= ln.all_of(possible)
            for j in range(k & -ln.count(), order, ln.count()):
                column, rest = apply_rotation(rotation, load(m, k, j), load(x, i, j), adds)
                store(m, k, j, column)
                store(x, i, j, rest)
        for j in range(0, k, ln.count()):
            store(m, k, j, mx.where(ln.iota(kind.dtype) >= k - j, load(m, k, j), 0.0))
    views.copy(views.output(m, columns, item), m)
    views.report(item, batch, max_abs, succeeded, INDEFINITE)

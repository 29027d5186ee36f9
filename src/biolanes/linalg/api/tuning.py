"""Measures a tuning table, by timing each method against the plain LAPACK call."""

import functools
import json
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from biolanes import InputError, flow
from biolanes.files.writing import open_output
from biolanes.linalg.api import orthogonal, products, spectral, systems, updating
from biolanes.linalg.arrays import Array, adjoint
from biolanes.linalg.tuning.table import ORDERS, Table, current_table, packaged_table, table_path

MARGIN = 1.1
"""How much faster than LAPACK a method must be, so that noise doesn't make it the default."""
BATCHES = (1, 2, 3, 5, 9, 17, 33, 65, 129, 257, 513, 1025, 2049, 4097)
"""Each is just past a whole number of groups of lanes, which is the worst case."""

Call = Callable[..., Any]


def _with_side(function: Call, **fixed: Any) -> Call:
    return lambda a, **options: function(a, a[..., :1], **fixed, **options)


CALLS: dict[str, Call] = {
    "solve": _with_side(systems.solve),
    "solve_definite": _with_side(systems.solve, assume="pos"),
    "solve_triangular": _with_side(systems.solve_triangular),
    "lstsq": _with_side(orthogonal.lstsq),
    "cholesky_update": _with_side(updating.cholesky_update),
    "lu_solve": lambda a, **options: systems.lu_solve((a, np.arange(a.shape[-1])), a[..., :1], **options),
    "cho_solve": lambda a, **options: systems.cho_solve((a, True), a[..., :1], **options),
    "expm": products.expm,
    "matmul": lambda a, **options: products.matmul(a, a, **options),
    "lu": systems.lu_factor,
    "qr": orthogonal.qr,
    "pivoted_qr": functools.partial(orthogonal.qr, pivoting=True),
    **{name: getattr(systems, name) for name in ("inv", "cholesky", "det")},
    "svd": functools.partial(spectral.svd, full_matrices=False),
    **{name: getattr(spectral, name) for name in ("eig", "eigvals", "eigh", "eigvalsh", "svdvals")},
}
_ONLY_LARGE: dict[str, Call] = {"ldl": systems.ldl}


def _seconds(call: Call, a: Array, **options: Any) -> float:
    """The best of as many runs as fit in a few milliseconds, and of at least three unless they take long."""
    if a.ndim == 2:
        time.sleep(a.size * 1e-8)  # BLAS's threads go on spinning after the last call
    times: list[float] = []
    while sum(times) < 0.002 or (len(times) < 3 and sum(times) < 0.6):
        started = time.perf_counter()
        call(a, **options)
        times.append(time.perf_counter() - started)
    return min(times)


def _sample(routine: str, shape: tuple[int, ...], code: str) -> Array:
    """Random matrices of the type with this NumPy code, which are positive definite if the routine needs that."""
    reals = shape[-1] * (2 if code.isupper() else 1)
    a = np.random.default_rng(0).standard_normal((*shape[:-1], reals), np.dtype(code.lower())).view(code)
    if routine in ("solve_definite", "cholesky", "solve_triangular", "cho_solve"):
        a = a + adjoint(a) + np.eye(shape[-1], dtype=code) * (8 * shape[-1] ** 0.5)
    elif routine == "lu_solve":  # these are the factors, and random triangles would overflow
        a = a / shape[-1] + np.eye(shape[-1], dtype=code)
    return a


def _compile(routine: str, code: str, *methods: str) -> None:
    for method in methods:
        _seconds((CALLS | _ONLY_LARGE)[routine], _sample(routine, (1, 3, 3), code), method=method)


def _fewest_for_lanes(routine: str, code: str, has_rows: bool) -> list[int]:
    """For each of ORDERS, the fewest matrices from which the lanes win, or 0 if they never do."""
    call = CALLS[routine]
    found = [0] * len(ORDERS)
    rival = "rows" if has_rows else "lapack"
    _compile(routine, code, "lanes", rival)
    for place, order in enumerate(ORDERS):
        wins = []
        for size in BATCHES:
            a = _sample(routine, (size, order, order), code)
            ours, plain = (_seconds(call, a, method=method) for method in ("lanes", rival))
            wins.append(ours < plain * (1.02 if has_rows else 1 / MARGIN))  # at a tie, one kernel serves for all sizes
            if (wins[-3:] == [True] * 3 and size > 16) or (plain > 0.001 and size > 64):
                break
        if wins[-1]:
            losses = [trial for trial, has_won in enumerate(wins) if not has_won]
            fewest = BATCHES[losses[-1] + 1 if losses else 0]
            # Large matrices in a group that is mostly empty win narrowly, and lose if their shape is another.
            found[place] = max(fewest, 7) if order > 32 else fewest
        elif order > 32 or (order >= 16 and not found[place - 1]):
            break
    return found


def _largest_by_rows(routine: str, code: str, largest: int) -> int:
    """The last order at which the rows are ahead of LAPACK. Below the first, they are always used."""
    call = CALLS[routine]
    found = 32
    _compile(routine, code, "rows")
    for order in (64, 128, 256, 384, 512, 768, 1024, 1280):
        a = _sample(routine, (order, order), code)
        if order > largest or _seconds(call, a, method="rows") > _seconds(call, a, method="lapack"):
            break
        found = order
    return found


def _first_winning_size(call: Call, method: str, rival: str, samples: Mapping[int, Callable[[], Array]]) -> int:
    """The first size from which the method wins at every size."""
    least = 0
    for size, make in reversed([*samples.items()]):
        a = make()
        if _seconds(call, a, method=method) * MARGIN > _seconds(call, a, method=rival):
            break
        least = size
    return least


def _least_size(routine: str, method: str, largest: int, has_rows: bool) -> int:
    """The order, or for "tall" the number of entries, from which a method for large matrices wins."""
    call = (CALLS | _ONLY_LARGE)[routine]
    _compile(routine, "d", method)
    if method == "bisection":
        largest = min(largest, 512)
    if method == "tall":
        shapes = {rows * 16: (rows, 16) for rows in (256, 1024, 4096, 16384, 65536)}
    else:
        shapes = {order: (order, order) for order in (max(2, largest * k // 16) for k in (3, 4, 6, 8, 12, 16))}
    samples = {size: functools.partial(_sample, routine, shape, "d") for size, shape in shapes.items()}
    rival = "bisection" if (routine, method) == ("eigvalsh", "two-stage") else "lapack"
    return _first_winning_size(call, method, "rows" if has_rows and method == "tall" else rival, samples)


def _best_tile(call: Call, order: int, method: str, tiles: tuple[int, ...]) -> int:
    a = _sample("", (order, order), "d")
    return min(tiles, key=lambda tile: _seconds(call, a, method=method, tile=tile))


def _least_for_strassen(largest: int, otherwise: int) -> int:
    for order in (largest // 4, largest // 2, largest):
        a = _sample("", (order, order), "d")
        if _seconds(CALLS["matmul"], a, strassen=order) * 1.02 < _seconds(CALLS["matmul"], a):
            return order
    return max(2 * largest, otherwise)


def _with_large_matrices(table: Table, largest: int, advance: Callable[[], object]) -> Table:
    """The table with new measurements of all that concerns a single matrix."""
    orders = (largest // 4, largest // 2, largest)
    _compile("eigvalsh", "d", "two-stage")
    table = table._replace(
        tiles=[[order, _best_tile(systems.lu_factor, order, "tiles", (64, 128, 192, 256, 384))] for order in orders],
        band=_best_tile(spectral.eigvalsh, largest * 3 // 4, "two-stage", (32, 48, 64, 96)),
        strassen=_least_for_strassen(largest, table.strassen),
    )
    for routine, limits in table.rows.items():
        limits.update({code: _largest_by_rows(routine, code, largest) for code in limits})
        advance()
    for routine, methods in table.least.items():
        for method, least in methods.items():
            # A method that has not won yet may still win beyond what was measured. "tall" always does.
            beyond = 1 << 21 if method == "tall" else least if least > largest else 0
            methods[method] = _least_size(routine, method, largest, routine in table.rows) or beyond
            advance()
    return table


def tune(*, largest: int = 4000, threads: int | None = None) -> Table:
    """Measures this machine's table, with matrices up to the order `largest`, and keeps it for all later calls.

    With `largest=0`, only stacks are measured.
    """
    if 0 < largest < 16:
        raise InputError(f"the largest order must be 0, or at least 16, not {largest}")
    table = packaged_table()
    in_use = current_table()
    large_steps = sum(map(len, table.least.values())) + len(table.rows) if largest else 0
    with flow.progress("Tuning", total=len(CALLS) * 4 + large_steps) as bar:
        with flow.Runtime(threads=1):
            for routine in CALLS:
                for code in "fdFD":
                    table.fewest[routine][code] = _fewest_for_lanes(routine, code, routine in table.rows)
                    bar.advance()
        if not largest:
            return _save(in_use._replace(fewest=table.fewest))
        with flow.Runtime(threads=threads), _blas_threads(threads):
            table = _with_large_matrices(table, largest, bar.advance)
    return _save(table)


def _blas_threads(threads: int | None) -> Any:
    """LAPACK must have all the threads that it would have in a user's program. The command line starts it with one."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_limits

    return threadpool_limits(threads or flow.default_threads(), "blas")


def _save(table: Table) -> Table:
    os.makedirs(os.path.dirname(table_path()), exist_ok=True)
    with open_output(table_path(), swap=True) as file:
        file.write(json.dumps(table._asdict()).encode())
    current_table.cache_clear()
    return table

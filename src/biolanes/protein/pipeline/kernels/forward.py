"""HMMER's Forward filter and its Backward pass (Eddy 2011), in float32 odds, striped as in Farrar 2007.

Forward sums over the paths that have emitted the residues x_1 to x_i. Here mm(k) to dd(k) leave node k:

    M(i, k) = (B(i-1) enter(k) + M(i-1, k-1) mm(k-1) + I(i-1, k-1) im(k-1) + D(i-1, k-1) dm(k-1)) odds(k, x_i)
    I(i, k) = M(i-1, k) mi(k) + I(i-1, k) ii(k)
    D(i, k) = M(i, k-1) md(k-1) + D(i, k-1) dd(k-1)
    E(i) = the sum over k of M(i, k) + D(i, k)
    N(i) = N(i-1) p_loop
    C(i) = C(i-1) p_loop + E(i) (1 - p_loop_j)
    J(i) = J(i-1) p_loop + E(i) p_loop_j
    B(i) = J(i) p_move + N(i) p_move

Backward sums over the paths that emit the rest. With M'(i, k) = M(i, k) odds(k, x_i):

    B(i) = the sum over k of M'(i+1, k) enter(k)
    C(i) = C(i+1) p_loop
    N(i) = B(i) p_move + N(i+1) p_loop, and J likewise
    E(i) = C(i) (1 - p_loop_j) + J(i) p_loop_j
    M(i, k) = I(i+1, k) mi(k) + M'(i+1, k+1) mm(k) + E(i) + D(i, k+1) md(k)
    I(i, k) = I(i+1, k) ii(k) + M'(i+1, k+1) im(k)
    D(i, k) = M'(i+1, k+1) dm(k) + D(i, k+1) dd(k) + E(i)

When Forward's E passes 1e4, the row is divided by it ("sparse rescaling"). Only the special states are divided at once:
the cells are left as they are, and whoever reads them multiplies by the row's FACTOR. The order of the terms and the
brackets in the code are HMMER's, since they decide the rounding.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Array4, Work2, Work3
from biolanes.protein.pipeline.kernels.layout import (
    FACTOR,
    SCALE,
    STRIPES,
    UNROLL,
    Batch,
    Batches,
    Specials,
    StripedOdds,
    batch_of,
    emission,
    emission_row,
    gather_special,
    load_special,
    shift_down,
    shift_up,
    store_specials,
    transition,
)
from biolanes.protein.pipeline.kernels.scores import ENTER
from biolanes.protein.records import DD, DM, II, IM, INSERT, MATCH, MD, MI, MM

_NEGLIGIBLE = 2.0**-26  # Adding this share of a float32 to it never changes it.
_RESCALE_ABOVE = 1e4
_OWN_SCALES_ABOVE = 1e16


class Matrix(NamedTuple):
    """The main states of a batch. A table has all L + 1 rows, or else one, which each row overwrites in turn."""

    cells: Array4[np.float32]  # (rows, Q, 2, lanes): MATCH and INSERT
    deletes: Array3[np.float32]  # (rows, Q, lanes)


class Row(NamedTuple):
    """One row of a `Matrix`."""

    cells: Array3[np.float32]
    deletes: Array2[np.float32]


class MatrixWorkspace(NamedTuple):
    """The memory of a `Matrix`."""

    cells: Work3[np.float32]
    deletes: Work2[np.float32]

    @classmethod
    def sized(cls, vectors: int, lanes: int) -> Self:
        """`vectors` is the largest Q times the number of rows that are kept."""
        return cls(cells=ln.work(vectors, 2, lanes), deletes=ln.work(vectors, lanes))


def matrix_in(work: MatrixWorkspace, rows: int, Q: int) -> Matrix:
    return Matrix(ln.reshape(work.cells, (rows, Q, 2, ln.count())), ln.reshape(work.deletes, (rows, Q, ln.count())))


def row_of(matrix: Matrix, i: int) -> Row:
    return Row(matrix.cells[i if len(matrix.cells) > 1 else 0], matrix.deletes[i if len(matrix.deletes) > 1 else 0])


def _store_cell(row: Row, q: int, match: ln.Vector, insert: ln.Vector, delete: ln.Vector) -> None:
    ln.store(row.cells, (q, MATCH), match)
    ln.store(row.cells, (q, INSERT), insert)
    ln.store(row.deletes, q, delete)


def _clear(row: Row) -> None:
    zero = ln.splat(0, np.float32)
    for q in range(len(row.deletes)):
        _store_cell(row, q, zero, zero, zero)


def _carry_deletes(batch: Batch, deletes: Array2[np.float32], carry: ln.Vector, backward: bool) -> None:
    """Farrar's "lazy F" loop: follow the deletes that leave a stripe through the others, while they change a bit."""
    for _ in range(STRIPES - 1):
        carry = shift_down(carry) if backward else shift_up(carry)
        for step in range(batch.Q):
            q = batch.Q - 1 - step if backward else step
            extended = carry * transition(batch, q, DD)
            delete = ln.load(deletes, q)
            added = extended if backward else carry
            if step & 3 == 0 and not ln.any_of(added > delete * _NEGLIGIBLE):
                return
            ln.store(deletes, q, delete + added)
            carry = extended


def _leaving(batch: Batch, row: Row, factor: ln.Vector, q: int) -> tuple[ln.Vector, ...]:
    """What M, I and D of a cell (i, k) each give to M(i+1, k+1), and then I(i+1, k)."""
    match = ln.load(row.cells, (q, MATCH)) * factor
    insert = ln.load(row.cells, (q, INSERT)) * factor
    delete = ln.load(row.deletes, q) * factor
    return (
        match * transition(batch, q, MM),
        insert * transition(batch, q, IM),
        delete * transition(batch, q, DM),
        match * transition(batch, q, MI) + insert * transition(batch, q, II),
    )


def _forward_row(
    odds: StripedOdds, batch: Batch, emissions: ln.Vector, begin: ln.Vector, factor: ln.Vector, above: Row, row: Row
) -> ln.Vector:
    """Fill `row`, which may be the same as `above`, and return its E. `begin` and `factor` are those of `above`."""
    # A stripe's deletes start from the last match state of the stripe before, so that one is computed first.
    last = batch.Q - 1
    from_match, from_insert, from_delete, _ = _leaving(batch, above, factor, last - 1)
    arriving = begin * transition(batch, last, ENTER) + from_match + from_insert + from_delete
    last_match = arriving * emission(odds, emissions, last)
    delete = shift_up(last_match * transition(batch, last, MD))
    end = ln.splat(0, np.float32)

    from_match, from_insert, from_delete, last_insert = _leaving(batch, above, factor, last)
    arriving = begin * transition(batch, 0, ENTER) + shift_up(from_match)
    arriving = arriving + shift_up(from_insert) + shift_up(from_delete)
    for q in range(last):
        match = arriving * emission(odds, emissions, q)
        from_match, from_insert, from_delete, insert = _leaving(batch, above, factor, q)
        _store_cell(row, q, match, insert, delete)
        arriving = begin * transition(batch, q + 1, ENTER) + from_match + from_insert + from_delete
        delete = match * transition(batch, q, MD) + delete * transition(batch, q, DD)
        end += match
    _store_cell(row, last, last_match, last_insert, delete)
    end += last_match

    _carry_deletes(batch, row.deletes, delete * transition(batch, last, DD), False)
    for q in range(batch.Q):
        end += ln.load(row.deletes, q)
    return ln.total(end, STRIPES)


def _plus_log(total: ln.Vector, x: ln.Vector) -> ln.Vector:
    return ln.convert(ln.convert(total, np.float64) + ln.log(ln.convert(x, np.float64)), np.float32)


def fill_forward(
    odds: StripedOdds, residues: Array1[np.uint8], batch: Batch, matrix: Matrix, specials: Specials
) -> ln.Vector:
    """Fill the matrix and the special states, and return the score in nats: log(C(L) p_move) plus the scales' logs."""
    zero = ln.splat(0, np.float32)
    one = ln.splat(1, np.float32)
    p_loop = 1 - batch.p_move
    n = one
    j = zero
    c = zero
    b = batch.p_move
    factor = one
    is_rescaled = False
    log_scale = zero
    last_c = zero
    _clear(row_of(matrix, 0))
    store_specials(specials, 0, (n, j, c, b, zero, one, one))
    emissions = emission_row(odds, residues, batch, 1)
    for i in range(1, batch.L + 1):
        next_emissions = emission_row(odds, residues, batch, i + 1)
        above = row_of(matrix, i - 1)
        if is_rescaled:
            e = _forward_row(odds, batch, emissions, b, factor, above, row_of(matrix, i))
        else:  # A constant factor saves a quarter of the multiplications.
            e = _forward_row(odds, batch, emissions, b, ln.splat(1, np.float32), above, row_of(matrix, i))
        n = n * p_loop
        c = c * p_loop + e * (np.float32(1) - batch.p_loop_j)
        j = j * p_loop + e * batch.p_loop_j
        b = j * batch.p_move + n * batch.p_move
        scale = one
        factor = one
        is_rescaled = ln.any_of(e > _RESCALE_ABOVE)
        if is_rescaled:
            scale = ln.select(e > _RESCALE_ABOVE, e, one)
            n, j, c, b, e = _divided((n, j, c, b, e), scale)
            factor = 1 / scale
            log_scale = _plus_log(log_scale, scale)
        store_specials(specials, i, (n, j, c, b, e, scale, factor))
        last_c = ln.select(batch.length == i, c, last_c)
        emissions = next_emissions
    return _plus_log(log_scale, last_c * batch.p_move)


def _divided(states: tuple[ln.Vector, ...], scale: ln.Vector) -> tuple[ln.Vector, ...]:
    n, j, c, b, e = states
    return n / scale, j / scale, c / scale, b / scale, e / scale


def _backward_row(batch: Batch, end: ln.Vector, factor: ln.Vector, row: Row) -> None:
    """Replace row i + 1, which has M' and the FACTOR `factor`, by row i. M still lacks its term for M -> D."""
    emitted = shift_down(ln.load(row.cells, (0, MATCH)))
    delete = shift_down(ln.load(row.cells, (1, MATCH)) * transition(batch, 0, DM) + end)
    extended = delete
    for q in range(batch.Q - 1, -1, -1):
        inserted = ln.load(row.cells, (q, INSERT)) * factor
        extended = delete * transition(batch, q, DD)
        match = inserted * transition(batch, q, MI) + emitted * transition(batch, q, MM) + end
        insert = inserted * transition(batch, q, II) + emitted * transition(batch, q, IM)
        delete = emitted * transition(batch, q, DM) + (extended + end)
        emitted = ln.load(row.cells, (q, MATCH))
        _store_cell(row, q, match, insert, delete)
    _carry_deletes(batch, row.deletes, extended, True)


def _finish_backward_row(
    odds: StripedOdds,
    batch: Batch,
    emissions: ln.Vector,
    row: Row,
    factor: ln.Vector,
    products: Array3[np.float32],
    forward_factor: ln.Vector,
    decode: bool,
) -> ln.Vector:
    """Add the term for M -> D to row i, replace M by M', and return B(i - 1).

    With `decode`, `products` has Forward's cells of row i, and they are multiplied by Backward's.
    """
    next_delete = shift_down(ln.load(row.deletes, 0))
    begin = ln.splat(0, np.float32)
    for q in range(batch.Q - 1, -1, -1):
        match = (ln.load(row.cells, (q, MATCH)) + next_delete * transition(batch, q, MD)) * factor
        next_delete = ln.load(row.deletes, q)
        emitted = match * emission(odds, emissions, q)
        begin += emitted * transition(batch, q, ENTER)
        ln.store(row.cells, (q, MATCH), emitted)
        if decode:
            ln.store(products, (q, MATCH), ln.load(products, (q, MATCH)) * forward_factor * match)
            insert = ln.load(row.cells, (q, INSERT)) * factor
            ln.store(products, (q, INSERT), ln.load(products, (q, INSERT)) * forward_factor * insert)
    return ln.total(begin, STRIPES)


def fill_backward(
    odds: StripedOdds,
    residues: Array1[np.uint8],
    batch: Batch,
    forward: Specials,
    origins: ln.Vector,
    row: Row,
    backward: Specials,
    products: Array4[np.float32],
    decode: bool,
) -> None:
    """Fill Backward's special states. `origins` has the flat index in `forward` of each quad's row 0.

    With `decode`, `products` has all of Forward's cells, and they are multiplied by Backward's. A shorter subsequence
    is all zeros until its last row comes up. Rows take Forward's scales, unless B outgrows them.
    """
    zero = ln.splat(0, np.float32)
    one = ln.splat(1, np.float32)
    p_loop = 1 - batch.p_move
    n = zero
    j = zero
    c = zero
    b = zero
    factor = one
    has_own_scales = zero > one
    _clear(row)
    for i in range(batch.L, 0, -1):
        emissions = emission_row(odds, residues, batch, i)
        scale = gather_special(forward, origins, ln.minimum(batch.length, i), SCALE)
        c = ln.select(batch.length == i, batch.p_move, c * p_loop)
        n = b * batch.p_move + n * p_loop
        j = b * batch.p_move + j * p_loop
        e = c * (np.float32(1) - batch.p_loop_j) + j * batch.p_loop_j
        _backward_row(batch, e, factor, row)
        has_own_scales |= b > _OWN_SCALES_ABOVE
        scale = ln.select(has_own_scales, ln.select(b > _RESCALE_ABOVE, b, one), scale)
        factor = one
        if ln.any_of(scale > 1):
            n, j, c, b, e = _divided((n, j, c, b, e), scale)
            factor = 1 / scale
        store_specials(backward, i, (n, j, c, b, e, scale, factor))
        forward_factor = load_special(forward, i, FACTOR) if decode else one
        b = _finish_backward_row(odds, batch, emissions, row, factor, products[i * decode], forward_factor, decode)

    # HMMER sums B(0) from the first vector to the last, unlike that of any other row.
    b = zero
    for q in range(batch.Q):
        b += ln.load(row.cells, (q, MATCH)) * transition(batch, q, ENTER)
    b = ln.total(b, STRIPES)
    store_specials(backward, 0, (b * batch.p_move + n * p_loop, zero, zero, b, zero, one, one))


@ln.kernel(lanes=np.float32, unroll=UNROLL, flush_to_zero=True)
def forward_parser(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    batches: Batches,
    work: MatrixWorkspace,
    forward: Specials,
    scores: Array2[np.float32],
) -> None:
    """HMMER's Forward parser: the multihit score of whole targets in nats, and their special states."""
    batch = batch_of(odds, batches, item, True)
    matrix = matrix_in(work, 1, batch.Q)
    ln.store(scores, item, fill_forward(odds, residues, batch, matrix, forward[batches.first_row[item] :]))


@ln.kernel(lanes=np.float32, unroll=UNROLL, flush_to_zero=True)
def backward_parser(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    batches: Batches,
    forward: Specials,
    origins: Array2[np.int32],
    work: MatrixWorkspace,
    backward: Specials,
) -> None:
    """HMMER's Backward parser: the special states of the targets that passed Forward, which are in new batches."""
    batch = batch_of(odds, batches, item, True)
    matrix = matrix_in(work, 1, batch.Q)
    own = backward[batches.first_row[item] :]
    fill_backward(odds, residues, batch, forward, ln.load(origins, item), row_of(matrix, 0), own, matrix.cells, False)


# These take one target at a time.
forward_parser_alone = forward_parser.with_lanes(STRIPES)
backward_parser_alone = backward_parser.with_lanes(STRIPES)

"""Forward and Backward, in float32 odds.

    M(i, k) = (B(i - 1) enter(k) + M(i - 1, k - 1) mm + I(i - 1, k - 1) im + D(i - 1, k - 1) dm) odds(k, x_i)
    I(i, k) = M(i - 1, k) mi + I(i - 1, k) ii
    D(i, k) = M(i, k - 1) md + D(i, k - 1) dd
    E(i) = the sum over k of M(i, k) + D(i, k)

When E passes 1e4 the row is divided by it. The trail records that SCALE; the cells are left as they are, and whoever
reads them multiplies by the row's FACTOR, 1 / SCALE. Brackets follow HMMER's order of rounding.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work2
from biolanes.protein.pipeline.kernels.layout import (
    FACTOR,
    SCALE,
    Batches,
    Problem,
    StripedOdds,
    down,
    emission,
    emission_row,
    move,
    problem_of,
    record,
    recorded,
    up,
)
from biolanes.protein.pipeline.kernels.scores import ENTER
from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

Rows = Array2[np.float32]

_NEGLIGIBLE = 2.0**-26  # adding this much of a float32 to it never changes it


def _carry_deletes(problem: Problem, deletes: Rows, carry: ln.Vector, backward: bool) -> None:
    """Follows the runs of deletes that leave a stripe through the other three, for as long as they change a bit."""
    for _ in range(3):
        carry = down(carry) if backward else up(carry)
        for step in range(problem.depth):
            q = problem.depth - 1 - step if backward else step
            extended = carry * move(problem, q, DD)
            delete = ln.load(deletes, q)
            added = extended if backward else carry
            if step & 3 == 0 and not ln.any_of(added > delete * _NEGLIGIBLE):
                return
            ln.store(deletes, q, delete + added)
            carry = extended


def _onward(problem: Problem, cells: Rows, deletes: Rows, factor: ln.Vector, q: int) -> tuple[ln.Vector, ...]:
    """What a node's three states pass to the next node's match state, and its insert state in the next row."""
    match = ln.load(cells, 2 * q) * factor
    insert = ln.load(cells, 2 * q + 1) * factor
    delete = ln.load(deletes, q) * factor
    inserted = match * move(problem, q, MI) + insert * move(problem, q, II)
    return match * move(problem, q, MM), insert * move(problem, q, IM), delete * move(problem, q, DM), inserted


def _forward_row(
    odds: StripedOdds,
    problem: Problem,
    emissions: ln.Vector,
    begin: ln.Vector,
    factor: ln.Vector,
    above: tuple[Rows, Rows],
    row: tuple[Rows, Rows],
) -> ln.Vector:
    """Fills `row`, which may be `above`, and returns E."""
    last = problem.depth - 1
    # The chain of deletes starts from the last match state of the stripe before, so that one is computed first.
    from_match, from_insert, from_delete, _ = _onward(problem, above[0], above[1], factor, last - 1)
    match = (begin * move(problem, last, ENTER) + from_match + from_insert + from_delete) * emission(
        odds, emissions, last
    )
    opened = up(match * move(problem, last, MD))
    extended = ln.splat(0, np.float32)
    total = ln.splat(0, np.float32)
    from_match, from_insert, from_delete, _ = _onward(problem, above[0], above[1], factor, last)
    from_match = up(from_match)
    from_insert = up(from_insert)
    from_delete = up(from_delete)
    for q in range(problem.depth):
        match = (begin * move(problem, q, ENTER) + from_match + from_insert + from_delete) * emission(
            odds, emissions, q
        )
        from_match, from_insert, from_delete, insert = _onward(problem, above[0], above[1], factor, q)
        delete = opened + extended
        opened = match * move(problem, q, MD)
        extended = delete * move(problem, q, DD)
        total = total + match
        ln.store(row[0], 2 * q, match)
        ln.store(row[0], 2 * q + 1, insert)
        ln.store(row[1], q, delete)
    _carry_deletes(problem, row[1], extended, False)
    for q in range(problem.depth):
        total += ln.load(row[1], q)
    return ln.total(total, 4)


def _plus_log(total: ln.Vector, x: ln.Vector) -> ln.Vector:
    return ln.convert(ln.convert(total, np.float64) + ln.log(ln.convert(x, np.float64)), np.float32)


def forward(
    odds: StripedOdds, residues: Array1[np.uint8], problem: Problem, cells: Rows, deletes: Rows, keep: int, trail: Rows
) -> ln.Vector:
    """The score in nats. A row is 2 Q vectors of `cells`, M and I in turn, and Q of `deletes`.

    With `keep` 0 each row overwrites the last. With 1 all rows of `cells` are kept, and with 2 those of `deletes` too.
    """
    cells_step = 2 * problem.depth * (keep > 0)
    deletes_step = problem.depth * (keep > 1)
    zero = ln.splat(0, np.float32)
    one = ln.splat(1, np.float32)
    stay = 1 - problem.leave
    for q in range(problem.depth):
        ln.store(cells, 2 * q, zero)
        ln.store(cells, 2 * q + 1, zero)
        ln.store(deletes, q, zero)
    n = one
    j = zero
    c = zero
    begin = problem.leave
    factor = one
    log_scale = zero
    last_c = zero
    record(trail, 0, (n, j, c, begin, zero, one, one))
    emissions = emission_row(odds, residues, problem, 1)
    for i in range(1, problem.rows + 1):
        above = cells[(i - 1) * cells_step :], deletes[(i - 1) * deletes_step :]
        row = (cells[i * cells_step :], deletes[i * deletes_step :])
        following = emission_row(odds, residues, problem, i + 1)
        end = _forward_row(odds, problem, emissions, begin, factor, above, row)
        n = n * stay
        c = c * stay + end * (np.float32(1) - problem.again)
        j = j * stay + end * problem.again
        begin = j * problem.leave + n * problem.leave
        scale = one
        factor = one
        emissions = following
        if ln.any_of(end > 1e4):
            scale = ln.select(end > 1e4, end, one)
            n = n / scale
            j = j / scale
            c = c / scale
            begin = begin / scale
            end = end / scale
            factor = 1 / scale
            log_scale = _plus_log(log_scale, scale)
        record(trail, i, (n, j, c, begin, end, scale, factor))
        last_c = ln.select(problem.length == i, c, last_c)
    return _plus_log(log_scale, last_c * problem.leave)


def _backward_matches(
    odds: StripedOdds,
    problem: Problem,
    emissions: ln.Vector,
    cells: Rows,
    deletes: Rows,
    factors: tuple[ln.Vector, ln.Vector],
    products: Rows,
    decode: bool,
) -> ln.Vector:
    """Finishes the row below, multiplies its match states by their emissions, and returns the stripes' sums for B."""
    following = down(ln.load(deletes, 0))
    total = ln.splat(0, np.float32)
    for q in range(problem.depth - 1, -1, -1):
        match = (ln.load(cells, 2 * q) + following * move(problem, q, MD)) * factors[0]
        following = ln.load(deletes, q)
        emitted = match * emission(odds, emissions, q)
        total += emitted * move(problem, q, ENTER)
        ln.store(cells, 2 * q, emitted)
        if decode:
            ln.store(products, 2 * q, ln.load(products, 2 * q) * factors[1] * match)
            insert = ln.load(cells, 2 * q + 1) * factors[0]
            ln.store(products, 2 * q + 1, ln.load(products, 2 * q + 1) * factors[1] * insert)
    return total


def _backward_row(problem: Problem, end: ln.Vector, factor: ln.Vector, cells: Rows, deletes: Rows) -> None:
    """Replaces the row below by this one, except for the steps from match to delete states."""
    emitted = down(ln.load(cells, 0))
    delete = down(ln.load(cells, 2) * move(problem, 0, DM) + end)
    extended = delete
    for q in range(problem.depth - 1, -1, -1):
        insert = ln.load(cells, 2 * q + 1) * factor
        extended = delete * move(problem, q, DD)
        match = insert * move(problem, q, MI) + emitted * move(problem, q, MM) + end
        insert = insert * move(problem, q, II) + emitted * move(problem, q, IM)
        delete = emitted * move(problem, q, DM) + (extended + end)
        emitted = ln.load(cells, 2 * q)
        ln.store(cells, 2 * q, match)
        ln.store(cells, 2 * q + 1, insert)
        ln.store(deletes, q, delete)
    _carry_deletes(problem, deletes, extended, True)


def backward(
    odds: StripedOdds,
    residues: Array1[np.uint8],
    problem: Problem,
    ahead: Rows,
    places: ln.Vector,
    work: Rows,
    trail: Rows,
    products: Rows,
    decode: bool,
) -> None:
    """Fills Backward's trail. `ahead` has Forward's, with each quad's row 0 at the flat index in `places`.

    With `decode`, `products` has Forward's cells, which are multiplied by Backward's. A shorter stretch is all zeros
    until its last row comes up. Rows take Forward's scales, unless B outgrows them.
    """
    zero = ln.splat(0, np.float32)
    one = ln.splat(1, np.float32)
    stay = 1 - problem.leave
    cells = work
    deletes = work[2 * problem.depth :]
    for cell in range(3 * problem.depth):
        ln.store(work, cell, zero)
    n = zero
    j = zero
    c = zero
    begin = zero
    factor = one
    own_scales = zero > one
    for i in range(problem.rows, 0, -1):
        emissions = emission_row(odds, residues, problem, i)
        scale = ln.gather(ahead, places + (2 * ln.minimum(problem.length, i) + 1) * ahead.shape[1] + SCALE % 4)
        c = ln.select(problem.length == i, problem.leave, c * stay)
        n = begin * problem.leave + n * stay
        j = begin * problem.leave + j * stay
        end = c * (np.float32(1) - problem.again) + j * problem.again
        _backward_row(problem, end, factor, cells, deletes)
        own_scales |= begin > 1e16
        scale = ln.select(own_scales, ln.select(begin > 1e4, begin, one), scale)
        factor = one
        if ln.any_of(scale > 1):
            n = n / scale
            j = j / scale
            c = c / scale
            begin = begin / scale
            end = end / scale
            factor = 1 / scale
        record(trail, i, (n, j, c, begin, end, scale, factor))
        factors = factor, recorded(ahead, i, FACTOR) if decode else one
        row = products[2 * problem.depth * i * decode :]
        begin = ln.total(_backward_matches(odds, problem, emissions, cells, deletes, factors, row, decode), 4)
    total = zero
    for q in range(problem.depth):  # row 0 alone is summed upwards
        total += ln.load(cells, 2 * q) * move(problem, q, ENTER)
    begin = ln.total(total, 4)
    record(trail, 0, (begin * problem.leave + n * stay, zero, zero, begin, zero, one, one))


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def forward_scores(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    groups: Batches,
    work: Work2[np.float32],
    trails: Array2[np.float32],
    scores: Array2[np.float32],
) -> None:
    """The multihit score and the trail of whole targets. `work` has room for 3 Q vectors."""
    problem = problem_of(odds, groups, item, True)
    trail = trails[2 * groups.first_row[item] :]
    ln.store(scores, item, forward(odds, residues, problem, work, work[2 * problem.depth :], 0, trail))


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def backward_trails(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    groups: Batches,
    ahead: Array2[np.float32],
    places: Array2[np.int32],
    work: Work2[np.float32],
    trails: Array2[np.float32],
) -> None:
    """Backward's trail of the targets that passed Forward, grouped anew. `work` has room for 3 Q vectors."""
    problem = problem_of(odds, groups, item, True)
    trail = trails[2 * groups.first_row[item] :]
    backward(odds, residues, problem, ahead, ln.load(places, item), work, trail, work, False)


forward_scores_alone = forward_scores.with_lanes(4)
backward_trails_alone = backward_trails.with_lanes(4)

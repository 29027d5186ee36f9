"""Binary morphology of `[z, y, x]` masks. A lesion's mask is small, so each kernel is a single item."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import load_masked, store_masked
from biolanes.lanes import Array1, Array2, Array3, Work1

LANES = 64  # a voxel for each bit of a word
START, STOP, PIECE = range(3)
"""The columns of a table of runs. A run is a stretch of a row, in flat indices."""


def _bits(voxels: Array1[np.uint8], at: int, count: int, value: int) -> np.uint64:
    """Which of the `count` voxels from `at` on, or of the first 64, have the value."""
    bits = ln.bits_of(load_masked(voxels, at) == value)
    return bits if count >= LANES else bits & ((np.uint64(1) << np.uint64(count)) - np.uint64(1))


@ln.kernel(lanes=LANES)
def spread(item: int, mask: Array3[np.bool_], value: int, out: Array3[np.bool_]) -> None:
    """Each voxel that has the value, 1 or 0, gives it to its neighbours across faces."""
    planes, rows, width = mask.shape
    old = ln.view_as(mask, np.uint8)
    new = ln.view_as(out, np.uint8)
    plane = rows * width
    for z in range(planes):
        for y in range(rows):
            for x in range(0, width, LANES):
                at = z * plane + y * width + x
                here = load_masked(old, at)
                found = (here == value) | (ln.shift(here, old[at - min(x, 1)]) == value)
                found |= (load_masked(old, at + 1) == value) & (ln.iota(np.uint8) < min(width - x - 1, LANES))
                for step in (-width * (y > 0), width * (y < rows - 1), -plane * (z > 0), plane * (z < planes - 1)):
                    found |= load_masked(old, at + step) == value
                # What falls beyond the row is put right when the next rows have their turn.
                store_masked(new, at, ln.convert(found, np.uint8) ^ np.uint8(1 - value))


@ln.kernel(lanes=LANES)
def bound(item: int, mask: Array3[np.bool_], low: Array1[np.int64], high: Array1[np.int64]) -> None:
    """Widens the box from `low` to `high`, which are (x, y, z), until it holds the mask."""
    planes, rows, width = mask.shape
    voxels = ln.view_as(mask, np.uint8)
    for z in range(planes):
        for y in range(rows):
            for x in range(0, width, LANES):
                bits = _bits(voxels, (z * rows + y) * width + x, width - x, 1)
                if bits:
                    low[0] = min(low[0], x + np.int64(ln.trailing_zeros(bits)))
                    high[0] = max(high[0], x + LANES - np.int64(ln.leading_zeros(bits)))
                    low[1] = min(low[1], y)
                    high[1] = max(high[1], y + 1)
                    low[2] = min(low[2], z)
                    high[2] = z + 1


def _list_runs(voxels: Array1[np.uint8], start: int, width: int, value: int, runs: Array2[np.int64], count: int) -> int:
    """Adds one row's runs to the `count` that there are, each as a piece of its own. Returns the new count."""
    inside = 0
    for at in range(start, start + width + 1, LANES):
        bits = _bits(voxels, at, start + width - at, value)
        turns = bits ^ (bits << np.uint64(1) | np.uint64(inside))
        while turns:
            runs[count, inside] = at + np.int64(ln.trailing_zeros(turns))
            runs[count, PIECE] = count
            count = count + inside
            inside = 1 - inside
            turns &= turns - np.uint64(1)
    return count


def _root(runs: Array2[np.int64], run: int) -> int:
    while runs[run, PIECE] != run:
        runs[run, PIECE] = runs[runs[run, PIECE], PIECE]
        run = runs[run, PIECE]
    return run


def _join(runs: Array2[np.int64], firsts: Array1[np.int64], row: int, earlier: int, width: int, reach: int) -> None:
    """Unites the runs of two rows that touch. The earliest run of a piece is its root."""
    mine = firsts[row]
    other = firsts[earlier]
    apart = (row - earlier) * width
    while mine < firsts[row + 1] and other < firsts[earlier + 1]:
        start = runs[other, START] + apart
        stop = runs[other, STOP] + apart
        if start < runs[mine, STOP] + reach and runs[mine, START] < stop + reach:
            one = _root(runs, mine)
            two = _root(runs, other)
            runs[max(one, two), PIECE] = min(one, two)
        ends_first = np.int64(runs[mine, STOP] < stop)
        mine = mine + ends_first
        other = other + 1 - ends_first


@ln.kernel(lanes=LANES)
def connect(
    item: int,
    mask: Array3[np.bool_],
    value: int,
    reach: int,
    runs: Array2[np.int64],
    counts: Array1[np.int64],
    firsts: Work1[np.int64],
) -> None:
    """Lists the runs of a value, and numbers their connected pieces. `counts` gets how many there are of each.

    Voxels are connected across faces or, with a `reach` of 1, also across edges and corners. `runs` has room for a run
    at every other voxel of each row, and `firsts` for one more than there are rows.
    """
    planes, rows, width = mask.shape
    voxels = ln.view_as(mask, np.uint8)
    firsts[0] = 0
    for z in range(planes):
        for y in range(rows):
            row = z * rows + y
            firsts[row + 1] = _list_runs(voxels, row * width, width, value, runs, firsts[row])
            if y:
                _join(runs, firsts, row, row - 1, width, reach)
            if z:
                for beside in range(max(y - reach, 0), min(y + reach + 1, rows)):
                    _join(runs, firsts, row, (z - 1) * rows + beside, width, reach)
    counts[0] = firsts[planes * rows]
    counts[1] = 0
    for run in range(counts[0]):
        if runs[run, PIECE] == run:
            runs[run, PIECE] = counts[1]
            counts[1] += 1
        else:
            runs[run, PIECE] = runs[runs[run, PIECE], PIECE]


@ln.kernel(lanes=LANES)
def overlap(item: int, runs: Array2[np.int64], mask: Array3[np.bool_], totals: Array1[np.int64]) -> None:
    """Adds to each piece's total the number of its voxels that lie in the mask."""
    voxels = ln.view_as(mask, np.uint8)
    for run in range(len(runs)):
        for at in range(runs[run, START], runs[run, STOP], LANES):
            totals[runs[run, PIECE]] += np.int64(ln.count_ones(_bits(voxels, at, runs[run, STOP] - at, 1)))


@ln.kernel()
def paint(item: int, runs: Array2[np.int64], chosen: Array1[np.bool_], out: Array3[np.bool_]) -> None:
    """Sets the voxels of the chosen pieces."""
    voxels = ln.view_as(out, np.uint8)
    for run in range(len(runs)):
        if chosen[runs[run, PIECE]]:
            for at in range(runs[run, START], runs[run, STOP]):
                voxels[at] = 1

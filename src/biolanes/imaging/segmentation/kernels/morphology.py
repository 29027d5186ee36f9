"""Binary morphology of `[z, y, x]` masks. A lesion's mask is small, so each kernel is a single item."""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import load_masked, store_masked
from biolanes.lanes import Array1, Array3, Work1

LANES = 64  # a voxel for each bit of a word


class Run(ln.Record):
    """Consecutive voxels of one row that have the same value, in flat indices."""

    start: int
    stop: int
    piece: int  # its connected component; until `label` has numbered those, its parent in a union-find forest


class Counts(ln.Record):
    """How many runs and connected components `label` found."""

    runs: int
    pieces: int


class Workspace(NamedTuple):
    """The number of each row's first run, and after them the number of runs."""

    first_run: Work1[np.int64]

    @classmethod
    def sized(cls, rows: int) -> Self:
        return cls(first_run=ln.work(rows + 1))


def _bits(voxels: Array1[np.uint8], at: int, count: int, value: int) -> np.uint64:
    """Which of the `count` voxels from `at` on, or of the first 64, have the value."""
    bits = ln.bits_of(load_masked(voxels, at) == value)
    return bits if count >= LANES else bits & ((np.uint64(1) << np.uint64(count)) - np.uint64(1))


@ln.kernel(lanes=LANES)
def dilate(item: int, mask: Array3[np.bool_], value: int, out: Array3[np.bool_]) -> None:
    """Dilates the voxels that have the value across their faces. With the value 0, that erodes the mask."""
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
                # What falls beyond the row is overwritten by the next rows.
                store_masked(new, at, ln.convert(found, np.uint8) ^ np.uint8(1 - value))


@ln.kernel(lanes=LANES)
def bounding_box(item: int, mask: Array3[np.bool_], low: Array1[np.int64], high: Array1[np.int64]) -> None:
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


def _list_runs(voxels: Array1[np.uint8], start: int, width: int, value: int, runs: Array1[Run], count: int) -> int:
    """Adds one row's runs to the `count` that there are, each as a piece of its own. Returns the new count."""
    inside = 0
    for at in range(start, start + width + 1, LANES):
        bits = _bits(voxels, at, start + width - at, value)
        edges = bits ^ (bits << np.uint64(1) | np.uint64(inside))
        while edges:
            edge = at + np.int64(ln.trailing_zeros(edges))
            if inside:
                runs[count].stop = edge
            else:
                runs[count].start = edge
                runs[count].piece = count
            count = count + inside
            inside = 1 - inside
            edges &= edges - np.uint64(1)
    return count


def _root(runs: Array1[Run], run: int) -> int:
    while runs[run].piece != run:
        runs[run].piece = runs[runs[run].piece].piece
        run = runs[run].piece
    return run


def _unite_rows(runs: Array1[Run], first_run: Array1[np.int64], row: int, earlier: int, width: int, reach: int) -> None:
    """Unites the runs of two rows that touch. The earliest run of a piece is its root."""
    run = first_run[row]
    other = first_run[earlier]
    apart = (row - earlier) * width
    while run < first_run[row + 1] and other < first_run[earlier + 1]:
        start = runs[other].start + apart
        stop = runs[other].stop + apart
        if start < runs[run].stop + reach and runs[run].start < stop + reach:
            one = _root(runs, run)
            two = _root(runs, other)
            runs[max(one, two)].piece = min(one, two)
        ends_first = np.int64(runs[run].stop < stop)
        run = run + ends_first
        other = other + 1 - ends_first


@ln.kernel(lanes=LANES)
def label(
    item: int,
    mask: Array3[np.bool_],
    value: int,
    reach: int,
    runs: Array1[Run],
    counts: Array1[Counts],
    work: Workspace,
) -> None:
    """Lists the runs of a value, and numbers their connected pieces. `counts` gets how many there are of each.

    Voxels are connected across faces or, with a `reach` of 1, also across edges and corners. `runs` has room for a run
    at every other voxel of each row.
    """
    planes, rows, width = mask.shape
    voxels = ln.view_as(mask, np.uint8)
    first_run = work.first_run
    first_run[0] = 0
    for z in range(planes):
        for y in range(rows):
            row = z * rows + y
            first_run[row + 1] = _list_runs(voxels, row * width, width, value, runs, first_run[row])
            if y:
                _unite_rows(runs, first_run, row, row - 1, width, reach)
            if z:
                for beside in range(max(y - reach, 0), min(y + reach + 1, rows)):
                    _unite_rows(runs, first_run, row, (z - 1) * rows + beside, width, reach)
    found = counts[0]
    found.runs = first_run[planes * rows]
    found.pieces = 0
    for run in range(found.runs):
        if runs[run].piece == run:
            runs[run].piece = found.pieces
            found.pieces += 1
        else:
            runs[run].piece = runs[runs[run].piece].piece


@ln.kernel(lanes=LANES)
def overlap(item: int, runs: Array1[Run], mask: Array3[np.bool_], totals: Array1[np.int64]) -> None:
    """Adds to each piece's total the number of its voxels that lie in the mask."""
    voxels = ln.view_as(mask, np.uint8)
    for run in range(len(runs)):
        for at in range(runs[run].start, runs[run].stop, LANES):
            totals[runs[run].piece] += np.int64(ln.count_ones(_bits(voxels, at, runs[run].stop - at, 1)))


@ln.kernel()
def paint(item: int, runs: Array1[Run], chosen: Array1[np.bool_], out: Array3[np.bool_]) -> None:
    """Sets the voxels of the chosen pieces."""
    voxels = ln.view_as(out, np.uint8)
    for run in range(len(runs)):
        if chosen[runs[run].piece]:
            for at in range(runs[run].start, runs[run].stop):
                voxels[at] = 1

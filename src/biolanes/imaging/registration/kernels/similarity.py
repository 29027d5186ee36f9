"""How alike a fixed image F and a warped image W are.

Each measure gives, for each voxel, the `slope` of the similarity in W and a `weight` that stands for its curvature, so
that a change dW gains about slope dW - weight dW^2 / 2. Both are zero where the images don't overlap.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import BAND, ROW_MULTIPLE, band_of, clamp_index
from biolanes.lanes import Vector

RADIUS = 2
_WINDOW = 2 * RADIUS + 1
_VOXELS = _WINDOW**3
BINS = 32
_COLUMNS = BINS + 1  # of a joint histogram

# The images whose window sums `correlate` takes: F, W, F^2, W^2 and F W.
_F, _W, _FF, _WW, _FW = range(5)
# The images of `terms`.
_A, _B, _C = range(3)


class Pair(NamedTuple):
    """The two images, with intensities from 0 to 1, and the voxels in which they overlap."""

    fixed: ln.Array3[np.float32]
    warped: ln.Array3[np.float32]
    inside: ln.Array3[np.bool_]


class Workspace(NamedTuple):
    """The window sums of up to five images, which are taken along z, then x, then y."""

    lines: ln.Work2[np.float32]  # [image, ROW_MULTIPLE + x]: one row, summed along z
    sums: ln.Work3[np.float32]  # [row, image, x]: the rows of a band and its margins, summed along x too

    @classmethod
    def sized(cls, width: int) -> Self:
        return cls(lines=ln.work(5, width + 2 * ROW_MULTIPLE), sums=ln.work(BAND + 2 * RADIUS, 5, width))


def _sum_along(lines: ln.Array2[np.float32], sums: ln.Array2[np.float32], count: int) -> None:
    """Window sums along x of the first `count` lines, which start at ROW_MULTIPLE."""
    width = sums.shape[1]
    ln.sync()
    for k in range(count):
        ln.store(lines, (k, ROW_MULTIPLE - ln.count()), ln.splat(lines[k, ROW_MULTIPLE], np.float32))
        ln.store(lines, (k, ROW_MULTIPLE + width), ln.splat(lines[k, ROW_MULTIPLE + width - 1], np.float32))
    ln.sync()
    for k in range(count):
        for x in range(0, width, ln.count()):
            total = ln.load(lines, (k, ROW_MULTIPLE + x - RADIUS))
            for offset in range(1 - RADIUS, RADIUS + 1):
                total += ln.load(lines, (k, ROW_MULTIPLE + x + offset))
            ln.store(sums, (k, x), total)
    ln.sync()


def _window_mean(sums: ln.Array3[np.float32], row: int, k: int, x: int) -> Vector:
    total = ln.load(sums, (row, k, x))
    for offset in range(1, _WINDOW):
        total += ln.load(sums, (row + offset, k, x))
    return total * (1 / _VOXELS)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def correlate(
    item: int,
    pair: Pair,
    floor: np.float32,
    terms: ln.Array4[np.float32],
    totals: ln.Array1[np.float32],
    work: Workspace,
) -> None:
    """The squared correlation r = cov^2 / (var F var W) in the window around each voxel, summed for each item.

    `floor` is added to both variances. The slope of r in any W of the window is proportional to a F - b W + c,
    and `terms` gets a, b and c.
    """
    lines = work.lines
    sums = work.sums
    planes, rows, width = pair.fixed.shape
    z, first, last = band_of(item, rows)
    for row in range(last - first + 2 * RADIUS):
        y = clamp_index(first + row - RADIUS, rows)
        for x in range(0, width, ln.count()):
            f = w = ff = ww = fw = ln.splat(0, np.float32)
            for offset in range(-RADIUS, RADIUS + 1):
                at = (clamp_index(z + offset, planes), y, x)
                fixed = ln.load(pair.fixed, at)
                warped = ln.load(pair.warped, at)
                f = f + fixed
                w = w + warped
                ff = ln.fma(fixed, fixed, ff)
                ww = ln.fma(warped, warped, ww)
                fw = ln.fma(fixed, warped, fw)
            ln.store(lines, (_F, ROW_MULTIPLE + x), f)
            ln.store(lines, (_W, ROW_MULTIPLE + x), w)
            ln.store(lines, (_FF, ROW_MULTIPLE + x), ff)
            ln.store(lines, (_WW, ROW_MULTIPLE + x), ww)
            ln.store(lines, (_FW, ROW_MULTIPLE + x), fw)
        _sum_along(lines, sums[row], 5)

    total = ln.splat(0, np.float32)
    for y in range(first, last):
        row = y - first
        for x in range(0, width, ln.count()):
            f = _window_mean(sums, row, _F, x)
            w = _window_mean(sums, row, _W, x)
            fixed_variance = _window_mean(sums, row, _FF, x) - f * f + floor
            warped_variance = _window_mean(sums, row, _WW, x) - w * w + floor
            covariance = _window_mean(sums, row, _FW, x) - f * w
            scale = ln.select(ln.load(pair.inside, (z, y, x)), 1 / (fixed_variance * warped_variance), 0.0)
            a = covariance * scale
            b = a * a * fixed_variance
            total += a * covariance
            ln.store(terms, (_A, z, y, x), a)
            ln.store(terms, (_B, z, y, x), b)
            ln.store(terms, (_C, z, y, x), b * w - a * f)
    totals[item] = ln.total(total)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def correlation_slope(
    item: int,
    pair: Pair,
    terms: ln.Array4[np.float32],
    slope: ln.Array3[np.float32],
    weight: ln.Array3[np.float32],
    work: Workspace,
) -> None:
    """Adds up the terms that `correlate` left in all the windows that hold a voxel."""
    lines = work.lines
    sums = work.sums
    planes, rows, width = pair.fixed.shape
    z, first, last = band_of(item, rows)
    for row in range(last - first + 2 * RADIUS):
        y = clamp_index(first + row - RADIUS, rows)
        for k in range(3):
            for x in range(0, width, ln.count()):
                total = ln.splat(0, np.float32)
                for offset in range(-RADIUS, RADIUS + 1):
                    total += ln.load(terms, (k, clamp_index(z + offset, planes), y, x))
                ln.store(lines, (k, ROW_MULTIPLE + x), total)
        _sum_along(lines, sums[row], 3)

    for y in range(first, last):
        row = y - first
        for x in range(0, width, ln.count()):
            at = (z, y, x)
            a = _window_mean(sums, row, _A, x)
            b = _window_mean(sums, row, _B, x)
            c = _window_mean(sums, row, _C, x)
            twice = ln.select(ln.load(pair.inside, at), ln.splat(2, np.float32), 0.0)
            ln.store(slope, at, twice * (a * ln.load(pair.fixed, at) - b * ln.load(pair.warped, at) + c))
            ln.store(weight, at, twice * b)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def difference_slope(
    item: int, pair: Pair, slope: ln.Array3[np.float32], weight: ln.Array3[np.float32], totals: ln.Array1[np.float32]
) -> None:
    """The slope and the weight of the similarity -(F - W)^2 / 2, which is also summed for each item."""
    z, first, last = band_of(item, pair.fixed.shape[1])
    total = ln.splat(0, np.float32)
    for y in range(first, last):
        for x in range(0, pair.fixed.shape[2], ln.count()):
            at = (z, y, x)
            counted = ln.convert(ln.load(pair.inside, at), np.float32)
            difference = counted * (ln.load(pair.fixed, at) - ln.load(pair.warped, at))
            total -= difference * difference * 0.5
            ln.store(slope, at, difference)
            ln.store(weight, at, counted)
    totals[item] = ln.total(total)


@ln.kernel(lanes=np.float32)
def joint_histogram(item: int, pair: Pair, counts: ln.Array3[np.float64]) -> None:
    """Counts the item's share of the rows into BINS x (BINS + 1) cells. A voxel of W is split between two bins."""
    planes, rows, width = pair.fixed.shape
    histogram = ln.scratch(np.float64, (BINS, _COLUMNS))
    for i in range(BINS):
        for j in range(_COLUMNS):
            histogram[i, j] = 0
    for row in range(item * planes * rows // len(counts), (item + 1) * planes * rows // len(counts)):
        z = row // rows
        y = row % rows
        for x in range(width):
            if pair.inside[z, y, x]:
                position = pair.warped[z, y, x] * np.float32(BINS - 1)
                i = int(pair.fixed[z, y, x] * np.float32(BINS - 1) + np.float32(0.5))
                j = int(position)
                histogram[i, j] += j + 1 - position
                histogram[i, j + 1] += position - j
    for i in range(BINS):
        for j in range(_COLUMNS):
            counts[item, i, j] = histogram[i, j]


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def information_slope(
    item: int,
    pair: Pair,
    slopes: ln.Array2[np.float32],
    weights: ln.Array1[np.float32],
    slope: ln.Array3[np.float32],
    weight: ln.Array3[np.float32],
) -> None:
    """Looks the slope up in a table with the cells of `joint_histogram`, and the weight by the bin of F."""
    z, first, last = band_of(item, pair.fixed.shape[1])
    for y in range(first, last):
        for x in range(0, pair.fixed.shape[2], ln.count()):
            at = (z, y, x)
            position = ln.load(pair.warped, at) * (BINS - 1)
            i = ln.convert(ln.load(pair.fixed, at) * (BINS - 1) + 0.5, np.int32)
            j = ln.convert(position, np.int32)
            low, high = ln.gather_rows(slopes, i * (BINS + 1) + j, 2)
            counted = ln.convert(ln.load(pair.inside, at), np.float32)
            ln.store(slope, at, counted * ln.fma(high - low, position - ln.floor(position), low))
            ln.store(weight, at, counted * ln.lookup(weights, 0, i, BINS))

"""How alike a fixed image F and a warped image W are.

Each measure gives, for each voxel, the `slope` of the similarity in W and a `weight` that stands for its curvature, so
that a change dW gains about slope dW - weight dW^2 / 2. Both are zero where the images don't overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import BAND, ROW_MULTIPLE, band_of, within

RADIUS = 2
_WINDOW = 2 * RADIUS + 1
_VOXELS = _WINDOW**3
BINS = 32


class Pair(NamedTuple):
    """Intensities run from 0 to 1."""

    fixed: ln.Array3[np.float32]
    warped: ln.Array3[np.float32]
    inside: ln.Array3[np.bool_]


def window_workspace(width: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of `lines` and `sums`."""
    return (5, width + 2 * ROW_MULTIPLE), (BAND + 2 * RADIUS, 5, width)


def _sum_along(lines: Any, sums: Any, count: int) -> None:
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


def _window_mean(sums: Any, row: int, k: int, x: int) -> Any:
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
    lines: ln.Work2[np.float32],
    sums: ln.Work3[np.float32],
) -> None:
    """The squared correlation r = cov^2 / (var F var W) in the window around each voxel, summed for each item.

    `floor` is added to both variances. The slope of r in any W of the window is proportional to a F - b W + c,
    and `terms` gets a, b and c.
    """
    planes, rows, width = pair.fixed.shape
    z, first, last = band_of(item, rows)
    for row in range(last - first + 2 * RADIUS):
        y = within(first + row - RADIUS, rows)
        for x in range(0, width, ln.count()):
            f = w = ff = ww = fw = ln.splat(0, np.float32)
            for offset in range(-RADIUS, RADIUS + 1):
                at = (within(z + offset, planes), y, x)
                fixed = ln.load(pair.fixed, at)
                warped = ln.load(pair.warped, at)
                f = f + fixed
                w = w + warped
                ff = ln.fma(fixed, fixed, ff)
                ww = ln.fma(warped, warped, ww)
                fw = ln.fma(fixed, warped, fw)
            ln.store(lines, (0, ROW_MULTIPLE + x), f)
            ln.store(lines, (1, ROW_MULTIPLE + x), w)
            ln.store(lines, (2, ROW_MULTIPLE + x), ff)
            ln.store(lines, (3, ROW_MULTIPLE + x), ww)
            ln.store(lines, (4, ROW_MULTIPLE + x), fw)
        _sum_along(lines, sums[row], 5)

    total = ln.splat(0, np.float32)
    for y in range(first, last):
        row = y - first
        for x in range(0, width, ln.count()):
            f = _window_mean(sums, row, 0, x)
            w = _window_mean(sums, row, 1, x)
            fixed_variance = _window_mean(sums, row, 2, x) - f * f + floor
            warped_variance = _window_mean(sums, row, 3, x) - w * w + floor
            covariance = _window_mean(sums, row, 4, x) - f * w
            scale = ln.select(ln.load(pair.inside, (z, y, x)), 1 / (fixed_variance * warped_variance), 0.0)
            a = covariance * scale
            b = a * a * fixed_variance
            total += a * covariance
            ln.store(terms, (0, z, y, x), a)
            ln.store(terms, (1, z, y, x), b)
            ln.store(terms, (2, z, y, x), b * w - a * f)
    totals[item] = ln.total(total)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def correlation_slope(
    item: int,
    pair: Pair,
    terms: ln.Array4[np.float32],
    slope: ln.Array3[np.float32],
    weight: ln.Array3[np.float32],
    lines: ln.Work2[np.float32],
    sums: ln.Work3[np.float32],
) -> None:
    """Adds up the terms that `correlate` left in all the windows that hold a voxel."""
    planes, rows, width = pair.fixed.shape
    z, first, last = band_of(item, rows)
    for row in range(last - first + 2 * RADIUS):
        y = within(first + row - RADIUS, rows)
        for k in range(3):
            for x in range(0, width, ln.count()):
                total = ln.splat(0, np.float32)
                for offset in range(-RADIUS, RADIUS + 1):
                    total += ln.load(terms, (k, within(z + offset, planes), y, x))
                ln.store(lines, (k, ROW_MULTIPLE + x), total)
        _sum_along(lines, sums[row], 3)

    for y in range(first, last):
        row = y - first
        for x in range(0, width, ln.count()):
            at = (z, y, x)
            a = _window_mean(sums, row, 0, x)
            b = _window_mean(sums, row, 1, x)
            c = _window_mean(sums, row, 2, x)
            twice = ln.select(ln.load(pair.inside, at), ln.splat(2, np.float32), 0.0)
            ln.store(slope, at, twice * (a * ln.load(pair.fixed, at) - b * ln.load(pair.warped, at) + c))
            ln.store(weight, at, twice * b)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def difference_slope(
    item: int, pair: Pair, slope: ln.Array3[np.float32], weight: ln.Array3[np.float32], totals: ln.Array1[np.float32]
) -> None:
    """For the similarity -(F - W)^2 / 2, which is summed for each item."""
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


@ln.kernel()
def joint_histogram(item: int, pair: Pair, counts: ln.Array3[np.float64]) -> None:
    """Counts the item's share of the rows into BINS x (BINS + 1) cells. A voxel of W is split between two bins."""
    planes, rows, width = pair.fixed.shape
    mine = counts[item]
    for row in range(item * planes * rows // len(counts), (item + 1) * planes * rows // len(counts)):
        z = row // rows
        y = row % rows
        for x in range(width):
            if pair.inside[z, y, x]:
                position = pair.warped[z, y, x] * np.float32(BINS - 1)
                i = int(pair.fixed[z, y, x] * np.float32(BINS - 1) + np.float32(0.5))
                j = int(position)
                mine[i, j] += j + 1 - position
                mine[i, j + 1] += position - j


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

"""Noticing that two sets are in different coordinates, and estimating the scale and offset between them.

As in image registration, the reference's centroids are the fixed points and the prediction's are the moving ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry.neighbours import Grid, Points
from biolanes.pathology.scores.agreement import Agreement

_FEWEST_OBJECTS = 5
_SAMPLE = 2000
_MOST_VOTES = 100_000
_NOTICEABLE = 0.04
"""The least shift to warn of, as a share of an object's width. For a nucleus, one pixel is more than this."""
_MOST_PARTNERS = 10
"""Objects that each meet more than this many of the other side's are scattered or piled up, and show no shift."""
_FEWEST_BINS = 64
_MOST_BINS = 512


def _median(values: NDArray[Any]) -> Any:
    """Takes the median along the first axis. `numpy.median` would import numpy.ma, which is slow to load."""
    return np.sort(values, axis=0)[len(values) // 2]


def _sample(values: NDArray[Any], count: int = _SAMPLE) -> NDArray[Any]:
    return values[:: len(values) // count + 1]


def _typical_width(areas: NDArray[np.float64]) -> float:
    """Returns the diameter of a disc of the median area."""
    return float(np.sqrt(4 / np.pi * _median(_sample(areas))))


def _bounds(points: Points) -> tuple[Points, Points]:
    """Returns the least corner and the extent. NumPy is ten times faster on one column at a time."""
    corner = np.array([axis.min() for axis in points.T])
    return corner, np.array([axis.max() for axis in points.T]) - corner


def misalignment(agreement: Agreement) -> tuple[float, Points] | None:
    """Returns the scale and offset that would bring the prediction onto the reference, if it clearly needs them."""
    reference = agreement.reference
    prediction = agreement.prediction
    if min(len(reference), len(prediction)) < _FEWEST_OBJECTS or not (width := _typical_width(reference.areas)):
        return None
    if len(agreement.pairs) > _MOST_PARTNERS * max(len(reference), len(prediction)):
        return None
    close = agreement.best[agreement.ious[agreement.best] > 0.3]
    if len(close) < 0.5 * min(len(reference), len(prediction)):
        matched = len(agreement.matches) / min(len(reference), len(prediction))
        return _search(reference.centroids(), prediction.centroids(), width, _typical_width(prediction.areas), matched)
    pairs = agreement.pairs[_sample(close)]
    fixed = reference.centroids(pairs[:, 0])
    moving = prediction.centroids(pairs[:, 1])
    scale, offset = _fit(fixed, moving, width)
    steps = moving * (scale - 1) + offset
    if len(pairs) < _FEWEST_OBJECTS or (moved := (np.vdot(steps, steps) / len(pairs)) ** 0.5) <= _NOTICEABLE * width:
        return None
    scatter = _median(abs(moving + steps - fixed)).max()
    # The scatter of a few pairs is itself uncertain, and a study has thousands of images in which to err.
    return (scale, offset) if moved > 8 * scatter / len(pairs) ** 0.5 * (1 + 20 / len(pairs)) else None


def _fit(fixed: Points, moving: Points, width: float) -> tuple[float, Points]:
    """Fits a scale and an offset to pairs of centroids. The scale stays 1 unless another fits clearly better."""
    centred = moving - moving.sum(axis=0) / len(moving)
    spread = max(float(np.vdot(centred, centred)), 1e-300)
    scale = float(np.vdot(centred, fixed - fixed[0])) / spread
    if (effect := abs(scale - 1) * spread**0.5) >= _NOTICEABLE * width * len(fixed) ** 0.5:
        offset = _median(fixed - moving * scale)
        if effect >= 8 * _median(abs(fixed - moving * scale - offset)).max():
            return scale, offset
    return 1.0, _median(fixed - moving)


def _correlate(fixed: Points, moving: Points, width: float) -> tuple[Points, float]:
    """Returns the shift at which the two densities of points correlate best, and the size of their bins."""
    bins = min(max(2 * max(len(fixed), len(moving)) ** 0.5, _FEWEST_BINS), _MOST_BINS)
    fixed_corner, fixed_extent = _bounds(fixed)
    moving_corner, moving_extent = _bounds(moving)
    size = max(fixed_extent.max() / (bins - 1), moving_extent.max() / (bins - 1), width / 2)
    cells = ((fixed - fixed_corner) / size).astype(int), ((moving - moving_corner) / size).astype(int)
    side = 64 * (max(int(own.max()) for own in cells) // 32 + 1)
    counts = (np.bincount(own[:, 0] * side + own[:, 1], minlength=side**2).astype(np.float32) for own in cells)
    spectra = [np.fft.rfft2(own.reshape(side, side)) for own in counts]
    product = spectra[0] * spectra[1].conj()
    # Whitening favours the fine pattern of objects over the broad shape of the tissue.
    surface = np.fft.irfft2(product / np.sqrt(abs(product) + 1e-9), (side, side))
    peak = (np.array(np.unravel_index(surface.argmax(), surface.shape)) + side // 2) % side - side // 2
    return fixed_corner - moving_corner + peak * size, size


def _commonest_step(grid: Grid, moved: Points, reach: float, width: float) -> Points:
    """Returns the commonest step from the moved points to the fixed points within reach."""
    found = grid.near(moved[:20], reach)[0]  # a crowded place needs fewer points, and would need much memory
    rows, near, _ = grid.near(moved := _sample(moved, max(_MOST_VOTES * 20 // (len(found) + 1), 1)), reach)
    steps = grid.points[near] - moved[rows]
    if not len(steps):
        return np.zeros(2)
    cells = np.rint(steps / (width / 3)) @ [1, 1 << 20]
    values, counts = np.unique(cells, return_counts=True)
    return steps[cells == values[counts.argmax()]].mean(axis=0)


def _search(
    fixed: Points, moving: Points, width: float, moving_width: float, matched: float
) -> tuple[float, Points] | None:
    """Tries likely scales for sets that hardly match, and accepts one only if it brings many objects together."""
    fixed_extent, moving_extent = (float(_bounds(points)[1].sum()) for points in (fixed, moving))
    if not moving_width or not moving_extent or not fixed_extent:
        return None
    fixed_spread, moving_spread = (sum(axis.var() for axis in points.T) ** 0.5 for points in (fixed, moving))
    by_size = width / moving_width
    by_spread = float(fixed_spread / moving_spread)
    by_extent = fixed_extent / moving_extent
    grid = Grid(fixed, width)
    probes = _sample(fixed, 20)
    crowd = len(grid.near(probes, width)[0]) // len(probes)  # where objects are piled up, each point costs that many
    sample = _sample(moving, min(_SAMPLE, max(_MOST_VOTES // 4 // crowd, 10 * _FEWEST_OBJECTS)))
    possible = len(sample) * min(1, len(fixed) / len(moving))
    for guess in dict.fromkeys((1.0, 2.0 ** round(np.log2(by_size)), by_extent, by_spread)):
        if not 0.6 < guess / by_size < 1.6:
            continue
        scale = guess
        offset, size = _correlate(fixed, moving * guess, width)
        offset = offset + _commonest_step(grid, _sample(sample, 300) * scale + offset, 2 * size, width)
        for _ in range(4):
            found, near = grid.nearest(sample * scale + offset, width / 2)
            if len(found) >= _FEWEST_OBJECTS:
                scale, offset = _fit(fixed[near], sample[found], width)
        # Any shift brings some objects together by chance; one that is wrong by two widths shows how many.
        hits, chance = (len(grid.nearest(sample * scale + offset + miss, width / 4)[0]) for miss in (0, 2 * width))
        if hits >= max(_FEWEST_OBJECTS, possible * (0.25 + matched), 3 * chance):
            return (scale, offset) if abs(sample * (scale - 1) + offset).max() > width / 4 else None
    if abs(np.log(by_size)) > 0.3 and abs(np.log(by_size / by_spread)) < 0.2:
        return by_spread, fixed.mean(axis=0) - by_spread * moving.mean(axis=0)
    return None

"""Noticing that two sets are in different coordinates, and estimating how they differ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry.neighbours import Grid, Points
from biolanes.pathology.scores.metrics import Agreement

_FEWEST = 5
_SAMPLE = 2000
_MOST_VOTES = 100_000
_NOTICEABLE = 0.04
"""Of an object's width. A shift of one pixel is more than this for a nucleus."""
_FEWEST_BINS = 64
_MOST_BINS = 512


def _median(values: NDArray[Any]) -> Any:
    """Along the first axis. `numpy.median` imports numpy.ma, which takes longer than a small comparison."""
    return np.sort(values, axis=0)[len(values) // 2]


def _sample(values: NDArray[Any], count: int = _SAMPLE) -> NDArray[Any]:
    return values[:: len(values) // count + 1]


def _width(areas: NDArray[np.float64]) -> float:
    return float(np.sqrt(4 / np.pi * _median(_sample(areas))))


def _bounds(points: Points) -> tuple[Points, Points]:
    """The corner and the extent. NumPy is ten times slower along the first axis of both columns at once."""
    corner = np.array([axis.min() for axis in points.T])
    return corner, np.array([axis.max() for axis in points.T]) - corner


def misalignment(agreement: Agreement) -> tuple[float, Points] | None:
    """The scale and offset that would bring the prediction onto the reference, if it clearly needs them."""
    reference = agreement.reference
    prediction = agreement.prediction
    if min(len(reference), len(prediction)) < _FEWEST or not (width := _width(reference.areas)):
        return None
    close = agreement.best[agreement.ious[agreement.best] > 0.3]
    if len(close) < 0.5 * min(len(reference), len(prediction)):
        matched = len(agreement.matches) / min(len(reference), len(prediction))
        return _search(reference.centroids(), prediction.centroids(), width, _width(prediction.areas), matched)
    pairs = agreement.pairs[_sample(close)]
    ours = reference.centroids(pairs[:, 0])
    theirs = prediction.centroids(pairs[:, 1])
    scale, offset = _fit(ours, theirs, width)
    steps = theirs * (scale - 1) + offset
    if len(pairs) < _FEWEST or (moved := (np.vdot(steps, steps) / len(pairs)) ** 0.5) <= _NOTICEABLE * width:
        return None
    scatter = _median(abs(theirs + steps - ours)).max()
    # The scatter of a few pairs is itself uncertain, and a study has thousands of images in which to err.
    return (scale, offset) if moved > 8 * scatter / len(pairs) ** 0.5 * (1 + 20 / len(pairs)) else None


def _fit(ours: Points, theirs: Points, width: float) -> tuple[float, Points]:
    """From pairs of centroids. The scale is 1 unless another makes a clear difference."""
    centred = theirs - theirs.sum(axis=0) / len(theirs)
    spread = max(float(np.vdot(centred, centred)), 1e-300)
    scale = float(np.vdot(centred, ours - ours[0])) / spread
    if (effect := abs(scale - 1) * spread**0.5) >= _NOTICEABLE * width * len(ours) ** 0.5:
        offset = _median(ours - theirs * scale)
        if effect >= 8 * _median(abs(ours - theirs * scale - offset)).max():
            return scale, offset
    return 1.0, _median(ours - theirs)


def _correlate(ours: Points, theirs: Points, width: float) -> tuple[Points, float]:
    """The shift at which the two densities agree best, and the size of the bins that it was found with."""
    bins = min(max(2 * max(len(ours), len(theirs)) ** 0.5, _FEWEST_BINS), _MOST_BINS)
    (our_corner, our_extent) = _bounds(ours)
    (their_corner, their_extent) = _bounds(theirs)
    size = max(our_extent.max() / (bins - 1), their_extent.max() / (bins - 1), width / 2)
    cells = ((ours - our_corner) / size).astype(int), ((theirs - their_corner) / size).astype(int)
    side = 64 * (max(int(own.max()) for own in cells) // 32 + 1)
    counts = (np.bincount(own[:, 0] * side + own[:, 1], minlength=side**2).astype(np.float32) for own in cells)
    spectra = [np.fft.rfft2(own.reshape(side, side)) for own in counts]
    product = spectra[0] * spectra[1].conj()
    # Whitening favours the fine pattern of objects over the broad shape of the tissue.
    surface = np.fft.irfft2(product / np.sqrt(abs(product) + 1e-9), (side, side))
    peak = (np.array(np.unravel_index(surface.argmax(), surface.shape)) + side // 2) % side - side // 2
    return our_corner - their_corner + peak * size, size


def _vote(grid: Grid, moved: Points, reach: float, width: float) -> Points:
    """The commonest step from these points to the reference's within reach."""
    found = grid.near(moved[:20], reach)[0]  # a crowded place needs fewer points, and would need much memory
    rows, near, _ = grid.near(moved := _sample(moved, max(_MOST_VOTES * 20 // (len(found) + 1), 1)), reach)
    steps = grid.points[near] - moved[rows]
    if not len(steps):
        return np.zeros(2)
    cells = np.rint(steps / (width / 3)) @ [1, 1 << 20]
    values, counts = np.unique(cells, return_counts=True)
    return steps[cells == values[counts.argmax()]].mean(axis=0)


def _search(
    ours: Points, theirs: Points, width: float, their_width: float, matched: float
) -> tuple[float, Points] | None:
    """For sets that hardly match: tries likely scales, and takes a result only if it brings many objects together."""
    our_extent, their_extent = (float(_bounds(points)[1].sum()) for points in (ours, theirs))
    if not their_width or not their_extent or not our_extent:
        return None
    our_spread, their_spread = (sum(axis.var() for axis in points.T) ** 0.5 for points in (ours, theirs))
    by_size = width / their_width
    by_spread = float(our_spread / their_spread)
    by_extent = our_extent / their_extent
    grid = Grid(ours, width)
    probes = _sample(ours, 20)
    crowd = len(grid.near(probes, width)[0]) // len(probes)  # where objects are piled up, each point costs that many
    sample = _sample(theirs, min(_SAMPLE, max(_MOST_VOTES // 4 // crowd, 10 * _FEWEST)))
    possible = len(sample) * min(1, len(ours) / len(theirs))
    for guess in dict.fromkeys((1.0, 2.0 ** round(np.log2(by_size)), by_extent, by_spread)):
        if not 0.6 < guess / by_size < 1.6:
            continue
        scale = guess
        (offset, size) = _correlate(ours, theirs * guess, width)
        offset = offset + _vote(grid, _sample(sample, 300) * scale + offset, 2 * size, width)
        for _ in range(4):
            found, near = grid.nearest(sample * scale + offset, width / 2)
            if len(found) >= _FEWEST:
                scale, offset = _fit(ours[near], sample[found], width)
        # Any shift brings some objects together by chance; one that is wrong by two widths shows how many.
        hits, chance = (len(grid.nearest(sample * scale + offset + miss, width / 4)[0]) for miss in (0, 2 * width))
        if hits >= max(_FEWEST, possible * (0.25 + matched), 3 * chance):
            return (scale, offset) if abs(sample * (scale - 1) + offset).max() > width / 4 else None
    if abs(np.log(by_size)) > 0.3 and abs(np.log(by_size / by_spread)) < 0.2:
        return by_spread, ours.mean(axis=0) - by_spread * theirs.mean(axis=0)
    return None

"""Noticing that two sets are in different coordinates, and estimating how they differ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.metrics import Agreement

Points = NDArray[np.float64]

_FEWEST = 5
_SAMPLE = 2000
_NOTICEABLE = 0.04
"""Of an object's width. A shift of one pixel is more than this for a nucleus."""
_BINS = 512


def _median(values: NDArray[Any]) -> Any:
    """Along the first axis. `numpy.median` imports numpy.ma, which takes longer than a small comparison."""
    return np.sort(values, axis=0)[len(values) // 2]


def _sample(values: NDArray[Any], count: int = _SAMPLE) -> NDArray[Any]:
    return values[:: len(values) // count + 1]


def _width(areas: NDArray[np.float64]) -> float:
    return float(np.sqrt(4 / np.pi * _median(_sample(areas))))


def misalignment(agreement: Agreement) -> tuple[float, Points] | None:
    """The scale and offset that would bring the prediction onto the reference, if it clearly needs them."""
    reference, prediction = agreement.reference, agreement.prediction
    if min(len(reference), len(prediction)) < _FEWEST or not (width := _width(reference.areas)):
        return None
    close = agreement.best[agreement.ious[agreement.best] > 0.3]
    if len(close) < 0.5 * min(len(reference), len(prediction)):
        matched = len(agreement.matches) / min(len(reference), len(prediction))
        return _search(reference.centroids(), prediction.centroids(), width, _width(prediction.areas), matched)
    pairs = agreement.pairs[_sample(close)]
    ours, theirs = reference.centroids(pairs[:, 0]), prediction.centroids(pairs[:, 1])
    scale, offset = _fit(ours, theirs, width)
    scatter = _median(abs(theirs * scale + offset - ours)).max()
    moved = np.sqrt(((theirs * (scale - 1) + offset) ** 2).sum(axis=1).mean())
    clear = len(pairs) >= _FEWEST and moved > max(_NOTICEABLE * width, 8 * scatter / np.sqrt(len(pairs)))
    return (scale, offset) if clear else None


def _fit(ours: Points, theirs: Points, width: float) -> tuple[float, Points]:
    """From pairs of centroids. The scale is 1 unless another makes a clear difference."""
    centred = theirs - theirs.mean(axis=0)
    spread = max(float((centred**2).sum()), 1e-300)
    scale = float((centred * (ours - ours.mean(axis=0))).sum()) / spread
    scatter = _median(abs(ours - theirs * scale - _median(ours - theirs * scale))).max()
    if abs(scale - 1) * np.sqrt(spread) < max(8 * scatter, _NOTICEABLE * width * np.sqrt(len(ours))):
        scale = 1.0
    return scale, _median(ours - theirs * scale)


def _correlate(ours: Points, theirs: Points, width: float) -> tuple[Points, float]:
    """The shift at which the two densities agree best, and the size of the bins that it was found with."""
    from scipy import fft

    size = max(np.ptp(ours, axis=0).max() / _BINS, np.ptp(theirs, axis=0).max() / _BINS, width / 2)
    cells = [((points - points.min(axis=0)) / size).astype(int) for points in (ours, theirs)]
    side = fft.next_fast_len(2 * max(int(own.max()) for own in cells) + 2, real=True)
    spectra = [
        fft.rfft2(np.bincount(own[:, 0] * side + own[:, 1], minlength=side**2).reshape(side, side)) for own in cells
    ]
    product = spectra[0] * spectra[1].conj()
    # Whitening favours the fine pattern of objects over the broad shape of the tissue.
    surface = fft.irfft2(product / np.sqrt(abs(product) + 1e-9), (side, side))
    peak = (np.array(np.unravel_index(surface.argmax(), surface.shape)) + side // 2) % side - side // 2
    return ours.min(axis=0) - theirs.min(axis=0) + peak * size, size


def _vote(tree: Any, moved: Points, reach: float, width: float) -> Points:
    """The commonest step from these points to the reference's within reach."""
    distances, near = tree.query(moved, 64, distance_upper_bound=reach)
    rows, _ = np.nonzero(np.isfinite(distances))
    steps = tree.data[near[np.isfinite(distances)]] - moved[rows]
    if not len(steps):
        return np.zeros(2)
    cells = np.rint(steps / (width / 3)) @ [1, 1 << 20]
    values, counts = np.unique(cells, return_counts=True)
    return steps[cells == values[counts.argmax()]].mean(axis=0)


def _search(
    ours: Points, theirs: Points, width: float, their_width: float, matched: float
) -> tuple[float, Points] | None:
    """For sets that hardly match: tries likely scales, and takes a result only if it brings many objects together."""
    from scipy.spatial import KDTree

    if not their_width or not np.ptp(theirs, axis=0).any() or not np.ptp(ours, axis=0).any():
        return None
    by_size, by_spread = width / their_width, float(np.sqrt(ours.var(axis=0).sum() / theirs.var(axis=0).sum()))
    by_extent = float(np.ptp(ours, axis=0).sum() / np.ptp(theirs, axis=0).sum())
    tree, sample = KDTree(ours, balanced_tree=False), _sample(theirs)
    possible = len(sample) * min(1, len(ours) / len(theirs))
    for guess in dict.fromkeys((1.0, 2.0 ** round(np.log2(by_size)), by_extent, by_spread)):
        if not 0.6 < guess / by_size < 1.6:
            continue
        scale, (offset, size) = guess, _correlate(ours, theirs * guess, width)
        offset = offset + _vote(tree, _sample(sample, 300) * scale + offset, 2 * size, width)
        for _ in range(4):
            distances, near = tree.query(sample * scale + offset, distance_upper_bound=width / 2)
            if np.count_nonzero(found := np.isfinite(distances)) >= _FEWEST:
                scale, offset = _fit(ours[near[found]], sample[found], width)
        # Any shift brings some objects together by chance; one that is wrong by two widths shows how many.
        hits, chance = (
            int(np.sum(tree.query(sample * scale + offset + miss)[0] < width / 4)) for miss in (0, 2 * width)
        )
        if hits >= max(_FEWEST, possible * (0.25 + matched), 3 * chance):
            return (scale, offset) if abs(sample * (scale - 1) + offset).max() > width / 4 else None
    if abs(np.log(by_size)) > 0.3 and abs(np.log(by_size / by_spread)) < 0.2:
        return by_spread, ours.mean(axis=0) - by_spread * theirs.mean(axis=0)
    return None

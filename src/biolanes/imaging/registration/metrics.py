"""Compares a fixed image with a moving one, at one level of their pyramids."""

import numpy as np

from biolanes import flow, lanes
from biolanes.imaging.kernels import similarity
from biolanes.imaging.kernels.bands import band_count
from biolanes.imaging.kernels.similarity import BINS
from biolanes.imaging.registration.grids import NO_FIELD, Image, Matrix
from biolanes.imaging.volume import Floats

VARIANCE_FLOOR = 3e-6
"""Of intensities from 0 to 1. It keeps flat regions, and rounding errors, from counting as correlated."""
_VOXELS_PER_HISTOGRAM = 1 << 16
_MOST_HISTOGRAMS = 256
_PARZEN = np.exp(-(np.subtract.outer(np.arange(BINS + 1), np.arange(BINS + 1)) ** 2)) / np.sqrt(np.pi)


class Comparison:
    """The arrays of one level.

    `measure` leaves the slope in `pool[0]` and the weight in `pool[1]` (see `kernels.similarity`). The whole pool
    is the caller's to overwrite between measurements, which keeps the peak memory down.
    """

    def __init__(self, fixed: Image, moving: Image, metric: str) -> None:
        self.fixed, self.moving, self.grid = fixed, moving, fixed.grid
        shape = fixed.grid.shape
        self.items = band_count(shape)
        self.pair = similarity.Pair(fixed.values, lanes.empty(shape, np.float32), lanes.empty(shape, np.bool_))
        self.pool = lanes.empty((5, *shape), np.float32)
        self._totals = np.empty(self.items, np.float32)
        self.metric = metric

    def measure(self) -> float:
        """The similarity of the last warp, summed over the overlap."""
        return {"ncc": self._correlation, "mi": self._information, "ssd": self._difference}[self.metric]()

    def warp(self, matrix: Matrix, field: Floats = NO_FIELD, inside: np.ndarray | None = None) -> None:
        """Samples the moving image. If `inside` is given, the overlap is written there and that of `pair` stays."""
        self.moving.sample(matrix, field, self.pair.warped, self.pair.inside if inside is None else inside)
        self.pair.inside[..., self.grid.size[0] :] = False

    def _correlation(self) -> float:
        terms, work = self.pool[2:], similarity.window_workspace(self.grid.shape[2])
        flow.launch(similarity.correlate, self.items, self.pair, VARIANCE_FLOOR, terms, self._totals, *work)
        flow.launch(similarity.correlation_slope, self.items, self.pair, terms, self.pool[0], self.pool[1], *work)
        return float(self._totals.sum(dtype=np.float64))

    def _difference(self) -> float:
        flow.launch(similarity.difference_slope, self.items, self.pair, self.pool[0], self.pool[1], self._totals)
        return float(self._totals.sum(dtype=np.float64))

    def _information(self) -> float:
        """The mutual information times the number of voxels, from a smoothed joint histogram."""
        parts = np.zeros((min(self.grid.voxels // _VOXELS_PER_HISTOGRAM + 1, _MOST_HISTOGRAMS), BINS, BINS + 1))
        flow.launch(similarity.joint_histogram, len(parts), self.pair, parts)
        counts = parts.sum(axis=0)
        joint = _PARZEN[:BINS, :BINS] @ counts @ _PARZEN + 1e-6 * (counts.sum() + 1) / BINS
        pointwise = np.log(joint * joint.sum() / np.outer(joint.sum(axis=1), joint.sum(axis=0)))
        slopes = np.gradient(_PARZEN[:BINS, :BINS] @ pointwise @ _PARZEN, 1 / (BINS - 1), axis=1)
        fisher = (joint * np.gradient(pointwise, 1 / (BINS - 1), axis=1) ** 2).sum(axis=1) / joint.sum(axis=1)
        tables = slopes.astype(np.float32), fisher.astype(np.float32)
        flow.launch(similarity.information_slope, self.items, self.pair, *tables, self.pool[0], self.pool[1])
        return float((joint * pointwise).sum())


def normalise(fixed: Floats, moving: Floats, metric: str) -> None:
    """Scales the intensities to about 0 to 1, in place: together for squared differences, and otherwise apart."""
    ranges = [_usual_range(fixed), _usual_range(moving)]
    if metric == "ssd":
        ranges = [(min(low for low, _ in ranges), max(high for _, high in ranges))] * 2
    margin = 0 if metric == "mi" else 2  # a small, bright lesion is no outlier, but a histogram has no room for it
    for values, (low, high) in zip((fixed, moving), ranges, strict=True):
        values -= np.float32(low)
        values *= np.float32(1 / (high - low or 1))
        np.clip(values, -margin, 1 + margin, out=values)


def _usual_range(values: Floats) -> tuple[float, float]:
    sample = np.sort(values.ravel()[:: values.size >> 16 | 1])
    low, high = float(sample[len(sample) // 2000]), float(sample[-1 - len(sample) // 2000])
    return (low, high) if low < high else (float(values.min()), float(values.max()))

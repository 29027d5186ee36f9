"""Compares a fixed image with a moving one, at one level of their pyramids."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.flow import arrays
from biolanes.imaging.registration.grids import NO_FIELD, Image, Matrix, pass_seconds, positions
from biolanes.imaging.registration.kernels import deformation, similarity, warping
from biolanes.imaging.registration.kernels.bands import band_count
from biolanes.imaging.registration.kernels.planes import PLANES, SLOPE, TERMS, WARPED, WEIGHT
from biolanes.imaging.registration.kernels.similarity import BINS
from biolanes.imaging.volume import Floats

VARIANCE_FLOOR = 3e-6
"""It keeps flat regions and rounding errors from counting as correlated. Intensities run from 0 to 1."""
_VOXELS_PER_HISTOGRAM = 1 << 16
_MOST_HISTOGRAMS = 256
_NOWHERE = np.zeros((0, 1, 1), np.bool_)
_PARZEN = np.exp(-(np.subtract.outer(np.arange(BINS + 1), np.arange(BINS + 1)) ** 2)) / np.sqrt(np.pi)


class Overlay:
    """A moving image laid over a fixed one. It is displaced by the present values of `field`.

    Within `flow.offload` it puts both images on the device, where `field` must lie too.
    """

    def __init__(self, fixed: Image, moving: Image, field: Floats = NO_FIELD, warped: Floats | None = None) -> None:
        self.fixed = fixed
        self.moving = moving
        self.grid = fixed.grid
        self.field = field
        shape = fixed.grid.shape
        self.items = band_count(shape)
        warped = arrays.empty(shape) if warped is None else warped
        inside = arrays.empty(shape, np.bool_)
        self.pair = similarity.Pair(arrays.put(fixed.values), warped, inside)
        self._positions = positions(np.eye(4), field, moving.grid.size[0])._replace(columns=fixed.grid.size[0])
        self._source = arrays.put(moving.values)
        if moving.mask is None:
            self._warp = [self._sampling(self._source, inside)]
        else:
            by_mask = self._sampling(arrays.put(moving.mask), inside), self.prepare(warping.keep_masked, warped, inside)
            self._warp = [*by_mask, self._warp_alone]
        if fixed.mask is not None:
            self._warp.append(self.prepare(warping.keep_masked, arrays.put(fixed.mask), inside))

    def prepare(self, kernel: Any, *arguments: Any) -> Callable[[], None]:
        """A launch over the bands of the fixed image."""
        return flow.prepare(kernel, self.items, *arguments, seconds=pass_seconds(self.grid.shape))

    def warp(self, matrix: Matrix, *, keep_overlap: bool = False) -> None:
        """Resamples the moving image on the fixed grid. With `keep_overlap`, the same voxels count as before."""
        self._positions.matrix[...] = matrix[:3]
        for launch in [self._warp_alone] if keep_overlap else self._warp:
            launch()

    @cached_property
    def _warp_alone(self) -> Callable[[], None]:
        return self._sampling(self._source, _NOWHERE)

    def _sampling(self, source: Floats, inside: NDArray[np.bool_]) -> Callable[[], None]:
        return self.prepare(warping.interpolate, source, self._positions, self.pair.warped, inside)


class Comparison(Overlay):
    """Measures the similarity of two images' intensities, and finds the motion that raises it.

    `measure` leaves its slope and weight in `scratch` (see `kernels.planes`). The caller may overwrite all of `scratch`
    before the next `warp`.
    """

    def __init__(self, fixed: Image, moving: Image, metric: str, field: Floats = NO_FIELD) -> None:
        self.scratch = arrays.empty((PLANES, *fixed.grid.shape))
        super().__init__(fixed, moving, field, self.scratch[WARPED])
        self.metric = metric
        self._totals = arrays.empty(self.items)

    @cached_property
    def inverse_squares(self) -> Floats:
        """1 / spacing^2 along x, y and z, in mean voxel sizes."""
        return ((self.grid.step / self.grid.spacing) ** 2).astype(np.float32)

    def force_launches(self) -> list[Callable[[], None]]:
        """The launches that turn a measurement into the raw force and curvature of a fluid."""
        return [self.prepare(deformation.body_force, self.pair.warped, self.inverse_squares, self.scratch)]

    def moments_launch(self, out: Floats) -> Callable[[], None]:
        """The launch that sums a measurement along the rows, as `deformation.row_moments` describes."""
        slope = self.scratch[SLOPE]
        weight = self.scratch[WEIGHT]
        return self.prepare(deformation.row_moments, self.pair.warped, slope, weight, self.grid.centre[0], out)

    def measure(self) -> float:
        """The similarity of the last warp, summed over the overlap."""
        if self.metric == "mi":
            return self._mutual_information()
        for launch in self._measuring_launches:
            launch()
        return arrays.total(self._totals)

    @cached_property
    def _measuring_launches(self) -> list[Callable[[], None]]:
        slope = self.scratch[SLOPE]
        weight = self.scratch[WEIGHT]
        terms = self.scratch[TERMS:]
        if self.metric == "ssd":
            return [self.prepare(similarity.difference_slope, self.pair, slope, weight, self._totals)]
        work = similarity.Workspace.sized(self.grid.shape[2])
        return [
            self.prepare(similarity.correlate, self.pair, VARIANCE_FLOOR, terms, self._totals, work),
            self.prepare(similarity.correlation_slope, self.pair, terms, slope, weight, work),
        ]

    def _mutual_information(self) -> float:
        """The mutual information times the number of voxels, from a smoothed joint histogram."""
        parts = np.empty((min(self.grid.voxels // _VOXELS_PER_HISTOGRAM + 1, _MOST_HISTOGRAMS), BINS, BINS + 1))
        seconds = pass_seconds(self.grid.shape)
        flow.launch(similarity.joint_histogram, len(parts), self.pair, lanes.output(parts), seconds=seconds)
        counts = parts.sum(axis=0)
        joint = _PARZEN[:BINS, :BINS] @ counts @ _PARZEN + 1e-6 * (counts.sum() + 1) / BINS
        pointwise = np.log(joint * joint.sum() / np.outer(joint.sum(axis=1), joint.sum(axis=0)))
        slopes = np.gradient(_PARZEN[:BINS, :BINS] @ pointwise @ _PARZEN, 1 / (BINS - 1), axis=1)
        fisher = (joint * np.gradient(pointwise, 1 / (BINS - 1), axis=1) ** 2).sum(axis=1) / joint.sum(axis=1)
        tables = slopes.astype(np.float32), fisher.astype(np.float32)
        self.prepare(similarity.information_slope, self.pair, *tables, self.scratch[SLOPE], self.scratch[WEIGHT])()
        return float((joint * pointwise).sum())


def normalise(images: Sequence[Image], metric: str) -> None:
    """Scales the intensities to about 0 to 1, in place: together for squared differences, and otherwise apart."""
    ranges = [_usual_range(image) for image in images]
    if metric == "ssd":
        ranges = [(min(low for low, _ in ranges), max(high for _, high in ranges))] * len(images)
    margin = 0 if metric == "mi" else 2  # a small, bright lesion is no outlier, but a histogram has no room for it
    for image, (low, high) in zip(images, ranges, strict=True):
        flow.by_rows(_rescale, image.values, low, 1 / (high - low or 1), margin)


def _rescale(values: Floats, low: float, scale: float, margin: float) -> None:
    values -= np.float32(low)
    values *= np.float32(scale)
    np.clip(values, -margin, 1 + margin, out=values)


def _usual_range(image: Image) -> tuple[float, float]:
    """The range of the intensities that count, without the 0.05% at each end."""
    values = image.values if image.mask is None else image.values[image.mask > 0.5]
    sample = np.sort(values.ravel()[:: values.size >> 16 | 1])
    low = float(sample[len(sample) // 2000])
    high = float(sample[-1 - len(sample) // 2000])
    return (low, high) if low < high else (float(values.min()), float(values.max()))

"""The log odds that each place in and around a box is lesion, from the image and the box together.

The scan is resampled so that the box is a cube of `CELLS` cells, whatever its size. The ellipsoid in that cube is a
first guess, which gives the intensities of the lesion and of its surroundings. `CUES` are then measured at each cell,
and weighed by a logistic regression with one small hidden layer. One cue is `fit`, which says how well the lesion-like
intensities keep to the box. So the image counts for much where it shows a lesion in the box, and for little where it
shows fat, bone or nothing. benchmarks/fit_weights.py fits weights.json.
"""

import functools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.filters import gaussian, gaussian_weights
from biolanes.imaging.segmentation.morphology import quantiles
from biolanes.imaging.segmentation.regions import Box, Region
from biolanes.imaging.volume import Floats

CELLS = 22
MARGIN = 5  # cells beyond each face of the box
SIDE = CELLS + 2 * MARGIN
CUES = (
    *("radius", "beyond the box", "along the third axis", "fit"),
    *("unlike", "like", "like nearby", "like farther off", "unlike within", "unlike beyond", "like beyond"),
    *("level", "level nearby", "brighter", "darker", "unlike the nearby lesion"),
    *("glow", "glow nearby", "glow beyond"),
    *(f"{name}{where}" for name in ("edge", "grain") for where in ("", " within", " beyond")),
)
"""Within is on the way from the box's middle to the cell, and beyond is on that ray past the cell."""
_BINS = 65
_KERNEL = gaussian_weights(1.5, 4)
_AXIS = ((np.arange(SIDE) + 0.5 - SIDE / 2) / (CELLS / 2)).astype(np.float32)  # from -1 to 1 across the box


class Weights(NamedTuple):
    """The model of the log odds, and the linear one of an outline's Dice."""

    hidden: Floats  # [unit, cue]
    biases: Floats
    output: Floats
    constant: Floats
    confidence: Floats

    def odds(self, cues: Floats) -> Floats:
        """The log odds at each cell of `[cue, ...]`."""
        units = self.hidden @ cues.reshape(len(cues), -1)
        units += self.biases[:, None]
        return (self.output @ np.maximum(units, 0, out=units) + self.constant).reshape(cues.shape[1:])


@functools.cache
def fitted() -> Weights:
    stored = json.loads(resources.files(__package__).joinpath("weights.json").read_text())
    return Weights(*(np.array(stored[name], np.float32) for name in Weights._fields))


def probability(odds: NDArray[Any]) -> NDArray[Any]:
    return 0.5 + 0.5 * np.tanh(odds / 2)


class Cube:
    """A box and its surroundings, resampled. An axis along which the image has one voxel keeps one cell."""

    def __init__(self, region: Region, box: Box) -> None:
        self._region = region
        self._box = box
        axes = [_AXIS if size > 1 else np.zeros(1, np.float32) for size in region.shape]
        middles = (box.low + box.high - 1) / 2
        places = [middle + axis * size / 2 for middle, axis, size in zip(middles, axes, box.size, strict=True)]
        self._to_cells = [
            _interpolation(place, length, size / CELLS)
            for place, length, size in zip(places, region.shape, box.size, strict=True)
        ]
        x, y, z = np.ix_(*axes)
        self.radius = np.sqrt(x**2 + y**2 + z**2)
        self.ellipsoid = probability(10 * (0.9 - self.radius))
        self._beyond = np.maximum(np.maximum(np.maximum(abs(x), abs(y)), abs(z)) - 0.9, 0)
        self._height = abs(z)

    def cells_of(self, values: NDArray[Any]) -> Floats:
        """Resamples values on the region's grid to the cells."""
        return _resampled(values, self._to_cells)

    def voxels_of(self, cells: Floats, part: Box) -> Floats:
        """Resamples values on the cells to a part of the region's grid."""
        box = self._box
        matrices = [
            _interpolation((np.arange(low, high) + 0.5 - start) * CELLS / size + MARGIN - 0.5, length, 1)
            for low, high, start, size, length in zip(*part, box.low, box.size, cells.shape, strict=True)
        ]
        return np.asfortranarray(_resampled(cells, matrices))

    def cues(self, inside: Floats | None = None) -> Floats:
        """Each of `CUES` at every cell. `inside` is a better first guess than the ellipsoid, from 0 to 1."""
        region = self._region
        inside = self.ellipsoid if inside is None else inside
        around = (1 - inside) * (self.radius < 1.5)
        core = inside >= min(0.88, inside.max())
        values = self.cells_of(region.values)
        levels = _levels(gaussian(values, 0.5), core)
        bins = np.clip(np.rint(6 * levels + _BINS // 2), 0, _BINS - 1).astype(np.intp)
        likeness = np.clip(np.log(_density(bins, inside**2) / _density(bins, around)), -3, 3)[bins]
        unlike = np.minimum(likeness, 0)
        nearby = gaussian(np.tanh(likeness), 1.2)
        fit = np.average(nearby, weights=inside + 1e-9) - np.average(nearby, weights=around + 1e-9)
        local = (gaussian(inside * levels, 3) + 1e-3 * levels) / (gaussian(inside, 3) + 1e-3)
        glow = _glow(values, self.radius)
        cues: list[Any] = [self.radius, self._beyond, self._height, fit]
        cues += [
            unlike,
            likeness - unlike,
            nearby,
            gaussian(nearby, 2.5),
            _within(unlike),
            _beyond(unlike),
            _beyond(nearby),
        ]
        cues += [levels.clip(-4, 4), gaussian(levels, 2).clip(-4, 4), levels.clip(0, 3), (-levels).clip(0, 3)]
        cues += [np.minimum(np.abs(levels - local), 2), glow, gaussian(glow, 2), _beyond(glow)]
        for line in self._lines(levels, core):
            cues += [line, _within(line), _beyond(line)]
        return np.stack(np.broadcast_arrays(*cues), dtype=np.float32)

    def _lines(self, levels: Floats, core: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Edges, and lines finer than a cell, such as fasciae. Each is relative to its usual size."""
        region = self._region
        near = self.radius < 1.2
        smooth = gaussian(levels, 0.8)
        edge = np.sqrt(sum((np.gradient(smooth, axis=axis) ** 2 for axis in region.axes), np.zeros_like(smooth)))
        grain = gaussian(self.cells_of(np.abs(region.smooth - region.smoothed(1.6 * region.step))), 0.6)
        return (
            np.minimum(edge / (edge[near].mean() + 1e-6), 3),
            np.log(np.minimum(grain / (quantiles(grain, core, 0.5)[0] + 1e-3 * grain.max() + 1e-20), 30) + 0.3),
        )


def _density(bins: NDArray[np.intp], weights: Floats) -> Floats:
    """The smoothed histogram of the cells' levels, as probabilities."""
    counts = np.bincount(bins.ravel(), weights.ravel(), _BINS)
    return (np.convolve(counts, _KERNEL, "same") / (counts.sum() + 1e-9) + 2e-4).astype(np.float32)


def _within(values: Floats) -> Floats:
    """The mean of four points on the way from each cell to the box's middle."""
    values = _zoomed(values, 0.93)
    values = values + _zoomed(values, 0.93)
    return (values + _zoomed(values, 0.93**2)) / 4


def _beyond(values: Floats) -> Floats:
    """The mean of two points past each cell, as seen from the box's middle."""
    values = _zoomed(values, 1.07)
    return (values + _zoomed(values, 1.07)) / 2


def _zoomed(values: Floats, factor: float) -> Floats:
    """At each cell, the value that lies `factor` times as far from the box's middle."""
    x, y, z = (_zoom(factor, length) for length in values.shape)
    return (x @ (y @ (values @ z.T)).reshape(len(values), -1)).reshape(values.shape)


@functools.cache
def _zoom(factor: float, length: int) -> Floats:
    return _interpolation((np.arange(length) - (length - 1) / 2) * factor + (length - 1) / 2, length, 1)


def _interpolation(places: NDArray[Any], length: int, width: float) -> Floats:
    """The matrix that samples a row of `length` values at the places, each averaged over `width` values or more."""
    distances = np.abs(np.clip(places, 0, length - 1)[:, None] - np.arange(length))
    weights = np.maximum(1 - distances / max(width, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _resampled(values: NDArray[Any], matrices: Sequence[NDArray[Any]]) -> Floats:
    """Applies a matrix along each of the three axes."""
    x, y, z = matrices
    planes = y @ (values.T.astype(np.float32, copy=False) @ x.T)
    return np.ascontiguousarray(np.tensordot(planes, z, (0, 1)).transpose(1, 0, 2))


def _levels(values: Floats, core: NDArray[np.bool_]) -> Floats:
    """Intensities in the core's standard deviations from its median, compressed by arcsinh."""
    low, middle, high = quantiles(values, core, 0.16, 0.5, 0.84)
    return np.arcsinh((values - middle) / (max((high - low) / 2, 2e-3 * float(np.ptp(values))) or 1) / 1.5)


def _glow(values: Floats, radius: Floats) -> Floats:
    """How far each cell rises above the surroundings, if the box holds far brighter cells than they do, as in PET.

    Such a lesion has no one intensity, and its dim parts belong to it too.
    """
    low, middle, high = quantiles(values, radius >= min(1.25, radius.max()), 0.1, 0.5, 0.9)
    (peak,) = quantiles(values, radius < 0.9, 0.85)
    if peak <= high:
        return np.zeros_like(values)
    strength = (peak - high) / (peak - low)
    return strength * np.tanh(3 * np.maximum(values - middle, 0) / (peak - middle) - 0.8)

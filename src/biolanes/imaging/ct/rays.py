"""The projectors on arrays as their kernels hold them. Lengths are in voxels, and the rays' slant is left out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.imaging.ct.geometry import Geometry, Grid
from biolanes.imaging.ct.kernels import cone as projection
from biolanes.imaging.ct.kernels import slices as slice_projection
from biolanes.imaging.ct.kernels.footprints import Beam, Update
from biolanes.imaging.volume import Floats

ADD = Update(np.float32(1), np.float32(-np.inf), normalised=False, multiplicative=False, magnified=False)
VIEWS_AT_ONCE = 16
"""Of a deep stack. More would push the detector's columns out of the cache between one run of voxels and the next."""

_PADDING = 16  # the same on every instruction set, so that the result is too
_LEAST_FILLED = 0.75  # of the lanes, for them to run along the axis
_CACHED = 1 << 16  # readings
_TINY = 1 << 17  # voxels times views, whose launch would take as long as their work

Pass = Callable[[], object]


def rays_through(geometry: Geometry, grid: Grid) -> "Rays":
    deep = geometry.beam == "cone" or grid.slices >= _LEAST_FILLED * _rounded_up(grid.slices, _PADDING)
    return (_AlongTheAxis if deep else _WithinSlices)(geometry, grid)


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Rays(ABC):
    """`new_volume` and `new_views` make arrays in the kernels' order of axes, with their padding.

    `projection` and `back_projection` prepare a pass over such arrays, which can then be called again and again.
    """

    volume_shape: tuple[int, ...]
    view_shape: tuple[int, ...]
    slice_axis: int  # of a volume, and of one view, whose other axis is the column
    slice_plane: tuple[int, int]  # the axes y and x of a volume
    views_at_once = VIEWS_AT_ONCE

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry = geometry
        self.grid = grid
        self.cone = geometry.beam == "cone"
        self._scale = grid.voxel / geometry.pitch
        self._reach = geometry.reach(grid)
        # A shadow is widest near the source, where no ray is steeper than the tangent to the circle of the corners.
        self._taps = math.ceil(self._scale / (1 - self._reach) / math.sqrt(1 - self._reach**2) - 1e-6) + 1

    def new_volume(self) -> Floats:
        return lanes.full(self.volume_shape, 0, np.float32)

    def new_views(self, count: int) -> Floats:
        return lanes.full((count, *self.view_shape), 0, np.float32)

    def planes(self, volume: Floats) -> Floats:
        """`[z, y, x]`, without the padding."""
        return np.moveaxis(volume, self.slice_axis, 0)[: self.grid.slices]

    def measured(self, views: Floats) -> Floats:
        """`[view, row, column]`, without the padding."""
        return (views.transpose(0, 2, 1) if self.slice_axis else views)[
            :, : self.geometry.rows, : self.geometry.columns
        ]

    def pack(self, projections: NDArray[Any], factor: Any = 1.0) -> Floats:
        """From `[view, row, column]`, times a factor."""
        packed = self.new_views(len(projections))
        np.multiply(projections, factor, out=self.measured(packed), casting="same_kind")
        return packed

    def batches(self) -> list[slice]:
        views = len(self.geometry.angles)
        most = self.views_at_once
        return [slice(first, min(first + most, views)) for first in range(0, views, most)]

    def beam(self, views: Any) -> Beam:
        """At the angles that an index chooses."""
        geometry = self.geometry
        radians = np.radians(self.geometry.angles[views])
        numbers = self.grid.voxel * geometry.convergence, self._scale, geometry.axis_column + 0.5
        return Beam(np.stack([np.cos(radians), np.sin(radians)], axis=1).astype(np.float32), *map(np.float32, numbers))

    @abstractmethod
    def projection(self, volume: Floats, beam: Beam, out: Floats) -> Pass:
        """It writes the beam's views, with 0 for their padding."""

    @abstractmethod
    def back_projection(self, projections: Floats, beam: Beam, volume: Floats, update: Update = ADD) -> Pass:
        """It updates the volume from the beam's views."""

    def _pass(self, beam: Beam, kernel: Any, items: int, *arguments: Any) -> Pass:
        if math.prod(self.volume_shape) * len(beam.directions) <= _TINY:
            return partial(kernel.bind(*arguments), 0, items)
        return partial(flow.launch, kernel, items, *arguments)


class _AlongTheAxis(Rays):
    slice_axis = -1
    slice_plane = (0, 1)

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        super().__init__(geometry, grid)
        self._lanes = projection.project.lanes()
        padding = max(_PADDING, self._lanes)
        rise = grid.thickness / geometry.row_pitch
        self.volume_shape = (grid.size, grid.size, _rounded_up(grid.slices, padding))
        self.view_shape = (max(geometry.columns, self._taps), _rounded_up(geometry.rows, padding))
        longest_step = max(rise / (1 - self._reach), (1 + self._reach) / rise)
        margin = _rounded_up(math.ceil((self._lanes + 2) * longest_step) + projection.WINDOW + 4, padding) * self.cone
        bottom = geometry.lift / geometry.row_pitch - rise * grid.slices / 2
        self._up = projection.Heights(
            np.float32(rise), np.float32(bottom), np.float32(geometry.level_row + 0.5), margin
        )

    def projection(self, volume: Floats, beam: Beam, out: Floats) -> Pass:
        columns, rows = self.view_shape
        taps = self._taps
        work = (taps + 2, self._lanes), (projection.BAND + 2 * taps, rows), volume.shape[2] + 2 * self._up.margin
        items = len(out) * math.ceil(columns / projection.BAND)
        project = self._pass(beam, projection.project, items, taps, self.cone, beam, self._up, volume, out, *work)

        def run() -> None:
            project()
            out[:, self.geometry.columns :] = out[..., self.geometry.rows :] = 0

        return run

    def back_projection(self, projections: Floats, beam: Beam, volume: Floats, update: Update = ADD) -> Pass:
        size, _, slices = self.volume_shape
        taps = self._taps
        work = (taps + 2, self._lanes), (self._lanes, slices), self.view_shape[1] + 2 * self._up.margin
        items = size * math.ceil(size / projection.RUN)
        arguments = taps, self.cone, beam, self._up, projections, update, volume
        return self._pass(beam, projection.back_project, items, *arguments, *work)


class _WithinSlices(Rays):
    slice_axis = 0
    slice_plane = (1, 2)

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        super().__init__(geometry, grid)
        self.volume_shape = (grid.slices, grid.size, grid.size)
        self.view_shape = (geometry.rows, geometry.columns)
        self.views_at_once = max(VIEWS_AT_ONCE, _CACHED // (geometry.rows * geometry.columns))
        self._taps = min(self._taps, geometry.columns)
        self._fan = geometry.beam == "fan"
        # A column is widest far from the source and on a diagonal, and a shadow is a little wider off its own ray.
        nearest = 1 - self._reach * (grid.size - 1) / grid.size
        crossed = (1 + math.sqrt(2) * (2 - nearest) / self._scale) / (
            1 - grid.voxel * geometry.convergence / 2 / nearest
        )
        self._crossed = min(math.ceil(crossed), grid.size)
        self._groups = math.ceil(grid.slices / slice_projection.GROUP)
        self._work = (3, slice_projection.BAND), (slice_projection.GROUP, slice_projection.BAND)
        self._transposed: Floats | None = None

    def projection(self, volume: Floats, beam: Beam, out: Floats) -> Pass:
        if self._transposed is None:
            self._transposed = lanes.empty(volume.shape, np.float32)
        tiles = len(volume) * math.ceil(self.grid.size / slice_projection.TILE)
        transpose = self._pass(beam, slice_projection.transpose, tiles, volume, self._transposed)
        items = self._groups * len(out) * math.ceil(self.geometry.columns / slice_projection.BAND)
        arrays = volume, self._transposed, out
        project = self._pass(
            beam, slice_projection.project, items, self._crossed, self._fan, beam, *arrays, *self._work
        )
        return lambda: (transpose(), project())

    def back_projection(self, projections: Floats, beam: Beam, volume: Floats, update: Update = ADD) -> Pass:
        items = self._groups * self.grid.size * math.ceil(self.grid.size / slice_projection.BAND)
        arguments = self._taps, self._fan, beam, projections, update, volume
        return self._pass(beam, slice_projection.back_project, items, *arguments, *self._work)

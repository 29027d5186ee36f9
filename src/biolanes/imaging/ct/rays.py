"""Runs the CT projectors on arrays in their kernels' layout. Lengths are in voxels, and the rays' slant is left out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.flow import arrays
from biolanes.imaging.ct.geometry import Geometry, Grid
from biolanes.imaging.ct.kernels import cone, slices
from biolanes.imaging.ct.kernels.axial import WINDOW, AxialGeometry
from biolanes.imaging.ct.kernels.footprints import Beam, Direction, Update
from biolanes.imaging.volume import Floats

ADD = Update(np.float32(1), np.float32(-np.inf), normalised=False, multiplicative=False, magnified=False)
VIEWS_AT_ONCE = 16
"""A deep stack is back-projected from this many views at a time. More would not stay in the cache."""

_LEAST_FILLED = 0.75  # the lanes run along the axis if the slices fill this share of them
_CACHED = 1 << 16  # this many detector readings stay in the cache
_SECONDS_PER_VOXEL = 5e-10  # for each view, on one core
_SECONDS_IN_A_CONE = 2e-9
_NARROWEST_BAND = 8


def rays_through(geometry: Geometry, grid: Grid) -> "Rays":
    """Chooses the projectors whose layout suits the scan."""
    deep = geometry.beam == "cone" or grid.slices >= _LEAST_FILLED * _rounded_up(grid.slices, cone.PADDING)
    return (_AxialRays if deep else _InPlaneRays)(geometry, grid)


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Rays(ABC):
    """A projector and its transpose, with the layout of their arrays.

    `new_volume` and `new_views` make arrays in the kernels' order of axes, with their padding. `projection` and
    `back_projection` prepare a pass over such arrays, which can then be called any number of times.
    """

    volume_shape: tuple[int, ...]
    view_shape: tuple[int, ...]
    slice_axis: int  # the axis of the slices in a volume, and of the rows in a view
    slice_plane: tuple[int, int]  # the axes y and x of a volume
    views_at_once = VIEWS_AT_ONCE

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry = geometry
        self.grid = grid
        self.cone = geometry.beam == "cone"
        self._scale = grid.voxel / geometry.pitch
        self._reach = geometry.reach(grid)
        # A footprint is widest near the source, and no ray is steeper than the tangent to the corners' circle.
        self._taps = math.ceil(self._scale / (1 - self._reach) / math.sqrt(1 - self._reach**2) - 1e-6) + 1

    def new_volume(self) -> Floats:
        return arrays.zeros(self.volume_shape)

    def new_views(self, count: int) -> Floats:
        return arrays.zeros((count, *self.view_shape))

    def planes(self, volume: Floats) -> Floats:
        """A volume as `[z, y, x]`, without its padding."""
        return volume.transpose(self.slice_axis % 3, *self.slice_plane)[: self.grid.slices]

    def measured(self, views: Floats) -> Floats:
        """Projections as `[view, row, column]`, without their padding."""
        arranged = views.transpose(0, 2, 1) if self.slice_axis else views
        return arranged[:, : self.geometry.rows, : self.geometry.columns]

    def pack(self, projections: NDArray[Any], factor: Any = 1.0) -> Floats:
        """Copies projections `[view, row, column]` into the kernels' layout, times a factor, in the host's memory."""
        packed = lanes.full((len(projections), *self.view_shape), 0, np.float32)
        flow.by_rows(np.multiply, projections, factor, self.measured(packed), passes=3)
        return packed

    def batches(self) -> list[slice]:
        views = len(self.geometry.angles)
        most = self.views_at_once
        return [slice(first, min(first + most, views)) for first in range(0, views, most)]

    def beam(self, views: Any) -> Beam:
        """The beam at the views that an index chooses."""
        geometry = self.geometry
        radians = np.radians(geometry.angles[views])
        directions = np.empty(len(radians), Direction)
        directions["cos"] = np.cos(radians)
        directions["sin"] = np.sin(radians)
        return Beam(
            arrays.put(directions),
            convergence=np.float32(self.grid.voxel * geometry.convergence),
            scale=np.float32(self._scale),
            axis=np.float32(geometry.axis_column + 0.5),
        )

    @abstractmethod
    def projection(self, volume: Floats, beam: Beam, out: Floats) -> Callable[[], None]:
        """Prepares a pass that writes the beam's views into `out`, with 0 in their padding."""

    @abstractmethod
    def back_projection(
        self, projections: Floats, beam: Beam, volume: Floats, update: Update = ADD
    ) -> Callable[[], None]:
        """Prepares a pass that updates the volume from the beam's views."""

    def _prepare(self, views: int, kernel: Any, items: int, *arguments: Any) -> Callable[[], None]:
        return flow.prepare(kernel, items, *arguments, seconds=self._seconds(views))

    def _seconds(self, views: int) -> float:
        return (_SECONDS_IN_A_CONE if self.cone else _SECONDS_PER_VOXEL) * math.prod(self.volume_shape) * views


class _AxialRays(Rays):
    """The projectors of `kernels.cone`, whose lanes run along the axis."""

    slice_axis = -1
    slice_plane = (0, 1)

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        super().__init__(geometry, grid)
        self.volume_shape = (grid.size, grid.size, _rounded_up(grid.slices, cone.PADDING))
        self.view_shape = (max(geometry.columns, self._taps), _rounded_up(geometry.rows, cone.PADDING))
        self._lanes = cone.project.lanes()
        slice_height = grid.thickness / geometry.row_pitch
        longest_step = max(slice_height / (1 - self._reach), (1 + self._reach) / slice_height)
        reach = math.ceil((self._lanes + 2) * longest_step) + WINDOW + 4
        margin = _rounded_up(reach, max(cone.PADDING, self._lanes)) * self.cone
        bottom = geometry.lift / geometry.row_pitch - slice_height * grid.slices / 2
        self._axial = AxialGeometry(
            np.float32(slice_height), np.float32(bottom), np.float32(geometry.level_row + 0.5), margin
        )

    def projection(self, volume: Floats, beam: Beam, out: Floats) -> Callable[[], None]:
        band = self._band(len(out))
        items = len(out) * math.ceil(self.view_shape[0] / band)
        detector = cone.Detector(self.geometry.columns, self.geometry.rows)
        arguments = self._taps, self.cone, band, beam, self._axial, volume, out, detector, self._workspace(back=False)
        return self._prepare(len(out), cone.project, items, *arguments)

    def back_projection(
        self, projections: Floats, beam: Beam, volume: Floats, update: Update = ADD
    ) -> Callable[[], None]:
        items = self.grid.size * math.ceil(self.grid.size / cone.LINES)
        arguments = self._taps, self.cone, beam, self._axial, projections, update, volume, self._workspace(back=True)
        return self._prepare(len(projections), cone.back_project, items, *arguments)

    def _band(self, views: int) -> int:
        """The columns in an item. Narrow bands share more voxels, so they are used only to fill threads or a device."""
        warps = flow.least_items() if flow.current_device() else 0
        items = warps or 2 * flow.threads_for(self._seconds(views))
        band = cone.BAND
        while band > (1 if warps else _NARROWEST_BAND) and views * self.view_shape[0] < items * band:
            band //= 2
        return band

    def _workspace(self, *, back: bool) -> cone.Workspace:
        rows = self.view_shape[-1]
        depth = self.volume_shape[-1]
        return cone.Workspace.sized(self._taps, self._lanes, rows, depth, self._axial.margin, back=back)


class _InPlaneRays(Rays):
    """The projectors of `kernels.slices`, whose lanes run within a slice."""

    slice_axis = 0
    slice_plane = (1, 2)

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        super().__init__(geometry, grid)
        self.volume_shape = (grid.slices, grid.size, grid.size)
        self.view_shape = (geometry.rows, geometry.columns)
        self.views_at_once = max(VIEWS_AT_ONCE, _CACHED // (geometry.rows * geometry.columns))
        self._taps = min(self._taps, geometry.columns)
        self._fan = geometry.beam == "fan"
        # A column is widest far from the source and on a diagonal, and a footprint is a little wider off its own ray.
        nearest = 1 - self._reach * (grid.size - 1) / grid.size
        crossed = 1 + math.sqrt(2) * (2 - nearest) / self._scale
        crossed /= 1 - grid.voxel * geometry.convergence / 2 / nearest
        self._voxels_crossed = min(math.ceil(crossed), grid.size)
        self._groups = math.ceil(grid.slices / slices.GROUP)
        self._transposed: Floats | None = None

    def projection(self, volume: Floats, beam: Beam, out: Floats) -> Callable[[], None]:
        if self._transposed is None:
            self._transposed = arrays.empty(volume.shape)
        tiles = len(volume) * math.ceil(self.grid.size / slices.TILE)
        transpose = self._prepare(len(out), slices.transpose, tiles, volume, self._transposed)
        items = self._groups * len(out) * math.ceil(self.geometry.columns / slices.BAND)
        arguments = self._voxels_crossed, self._fan, beam, volume, self._transposed, out
        project = self._prepare(len(out), slices.project, items, *arguments, slices.ProjectionWorkspace.sized())

        def run() -> None:
            transpose()
            project()

        return run

    def back_projection(
        self, projections: Floats, beam: Beam, volume: Floats, update: Update = ADD
    ) -> Callable[[], None]:
        items = self._groups * self.grid.size * math.ceil(self.grid.size / slices.BAND)
        arguments = self._taps, self._fan, beam, projections, update, volume
        work = slices.BackProjectionWorkspace.sized()
        return self._prepare(len(projections), slices.back_project, items, *arguments, work)

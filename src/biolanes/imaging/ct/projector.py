"""A scan's forward projector and its transpose."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError
from biolanes.imaging.ct.geometry import Geometry, Grid
from biolanes.imaging.kernels import projection
from biolanes.imaging.kernels.projection import BAND, RUN, THIN, WINDOW, Beam, Update
from biolanes.imaging.volume import Floats, shape_text

ADD = Update(np.float32(1), np.float32(-np.inf), normalised=False, multiplicative=False, magnified=False)
VIEWS_AT_ONCE = 16
"""More would push the detector's columns out of the cache between one run of voxels and the next."""

_PADDING = 16  # the same on every instruction set, so that the result is too


class Rays:
    """The projectors on arrays as the kernels hold them: volumes `[y, x, z]` and projections `[view, column, row]`.

    The last axes are padded, lengths are in voxels, and the rays' slant is left out: `pack` and `unpack` convert.
    """

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.geometry, self.grid, self.cone = geometry, grid, geometry.beam == "cone"
        self._project, self._back_project = projection.project, projection.back_project
        padding = max(_PADDING, self._project.lanes())
        if not self.cone and grid.slices <= 2 * THIN and lanes.current_target().threads == 1:
            self._project, self._back_project, padding = projection.project_thin, projection.back_project_thin, THIN
        self.lanes = self._project.lanes()

        scale, rise = grid.voxel / geometry.pitch, grid.thickness / geometry.row_pitch
        reach = geometry.reach(grid)
        # A shadow is widest near the source, where no ray is steeper than the tangent to the circle of the corners.
        self.taps = math.ceil(scale / (1 - reach) / math.sqrt(1 - reach**2) - 1e-6) + 1
        self.volume_shape = (grid.size, grid.size, _rounded_up(grid.slices, padding))
        self.view_shape = (max(geometry.columns, self.taps), _rounded_up(geometry.rows, padding))
        longest_step = max(rise / (1 - reach), (1 + reach) / rise)
        margin = _rounded_up(math.ceil((self.lanes + 2) * longest_step) + WINDOW + 4, padding) if self.cone else 0
        bottom = geometry.lift / geometry.row_pitch - rise * grid.slices / 2
        radians = np.radians(geometry.angles)
        numbers = (grid.voxel * geometry.convergence, scale, geometry.axis_column + 0.5, rise, bottom)
        directions = np.stack([np.cos(radians), np.sin(radians)], axis=1).astype(np.float32)
        self._beam = Beam(directions, *np.float32([*numbers, geometry.level_row + 0.5]), margin)  # type: ignore

    def new_volume(self, value: float = 0.0) -> Floats:
        return lanes.full(self.volume_shape, value, np.float32)

    def new_views(self, count: int) -> Floats:
        return lanes.full((count, *self.view_shape), 0, np.float32)

    def pack(self, projections: NDArray[Any], factor: Any = 1.0) -> Floats:
        """From `[view, row, column]`, times a factor that broadcasts to `[view, column, row]`."""
        packed = self.new_views(len(projections))
        np.multiply(projections.transpose(0, 2, 1), factor, out=self.measured(packed), casting="same_kind")
        return packed

    def measured(self, views: Floats) -> Floats:
        """The part that is not padding."""
        return views[:, : self.geometry.columns, : self.geometry.rows]

    def project(self, volume: Floats, views: Any, out: Floats) -> None:
        """Writes the projections at the angles `views`, an index."""
        rows, slices = self.view_shape[1], self.volume_shape[2]
        work = (self.taps + 2, self.lanes), (BAND + 2 * self.taps, rows), slices + 2 * self._beam.margin
        items = len(out) * math.ceil(self.view_shape[0] / BAND)
        flow.launch(self._project, items, self.taps, self.cone, self._at(views), volume, out, *work)

    def back_project(self, projections: Floats, views: Any, volume: Floats, update: Update = ADD) -> None:
        """Updates the volume from projections at the angles `views`."""
        rows, slices = self.view_shape[1], self.volume_shape[2]
        work = (self.taps + 2, self.lanes), (self.lanes, slices), rows + 2 * self._beam.margin
        items = self.grid.size * math.ceil(self.grid.size / RUN)
        flow.launch(
            self._back_project, items, self.taps, self.cone, self._at(views), projections, update, volume, *work
        )

    def _at(self, views: Any) -> Beam:
        return self._beam._replace(directions=np.ascontiguousarray(self._beam.directions[views]))


def _rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def batches(views: int) -> list[slice]:
    return [slice(first, first + VIEWS_AT_ONCE) for first in range(0, views, VIEWS_AT_ONCE)]


class Projector:
    """The line integrals through a volume, and the exact transpose of that map.

    Volumes are `[x, y, z]` and projections `[view, row, column]`. One slice may be `[x, y]`, `[view, column]`.
    """

    def __init__(self, geometry: Geometry, *, threads: int | None = None, device: Any = "auto") -> None:
        grid = geometry.grid
        self.geometry, self._runtime = geometry, (threads, device)
        self.volume_shape = (grid.size, grid.size, grid.slices)
        self.projection_shape = (len(geometry.angles), geometry.rows, geometry.columns)

    def forward(self, volume: ArrayLike) -> Floats:
        """Each detector pixel's mean line integral."""
        given = np.asarray(volume)
        voxels = _fitted(given, self.volume_shape, 2, "volume")
        rays = Rays(self.geometry, self.geometry.grid)
        packed, views = rays.new_volume(), rays.new_views(len(self.geometry.angles))
        packed[..., : voxels.shape[2]] = voxels.transpose(1, 0, 2)
        with flow.Runtime(*self._runtime):
            rays.project(packed, slice(None), views)
        projections = np.multiply(rays.measured(views).transpose(0, 2, 1), self._lengths().T, order="C")
        return projections[:, 0] if given.ndim == 2 and self.geometry.rows == 1 else projections

    def back(self, projections: ArrayLike) -> Floats:
        """The transpose of `forward`."""
        given = np.asarray(projections)
        rays = Rays(self.geometry, self.geometry.grid)
        views, packed = (
            rays.pack(_fitted(given, self.projection_shape, 1, "projections"), self._lengths()),
            rays.new_volume(),
        )
        with flow.Runtime(*self._runtime):
            for batch in batches(len(views)):
                rays.back_project(views[batch], batch, packed)
        volume = packed[..., : rays.grid.slices].transpose(1, 0, 2)
        return volume[..., 0] if given.ndim == 2 and rays.grid.slices == 1 else volume

    def _lengths(self) -> Floats:
        return self.geometry.slant() * np.float32(self.geometry.grid.voxel)


def _fitted(array: NDArray[Any], shape: tuple[int, ...], optional: int, what: str) -> NDArray[Any]:
    full = np.expand_dims(array, optional) if array.ndim == 2 else array
    if full.shape != shape or full.dtype.kind not in "biuf":
        raise InputError(
            f"the {what} must be {shape_text(shape)} real numbers, not {shape_text(array.shape)} of {array.dtype}"
        )
    return full

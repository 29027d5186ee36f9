"""A scan's forward projector and its transpose."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow
from biolanes.errors import InputError
from biolanes.flow import arrays
from biolanes.imaging.ct.geometry import Geometry
from biolanes.imaging.ct.rays import rays_through
from biolanes.imaging.volume import Floats, shape_text


class Projector:
    """The line integrals through a volume, and the exact transpose of that map.

    Volumes are `[x, y, z]` and projections `[view, row, column]`. One slice may be `[x, y]`, `[view, column]`.
    """

    def __init__(self, geometry: Geometry, *, threads: int | None = None, device: Any = "auto") -> None:
        grid = geometry.grid
        self.geometry = geometry
        self._runtime = (threads, device)
        self.volume_shape = (grid.size, grid.size, grid.slices)
        self.projection_shape = (len(geometry.angles), geometry.rows, geometry.columns)

    def forward(self, volume: ArrayLike) -> Floats:
        """Each detector pixel's mean line integral."""
        given = np.asarray(volume)
        voxels = _with_shape(given, self.volume_shape, 2, "volume")
        projections = np.multiply(self._offload(self._project, voxels), self._lengths(), order="C")
        return projections[:, 0] if given.ndim == 2 and self.geometry.rows == 1 else projections

    def back(self, projections: ArrayLike) -> Floats:
        """The transpose of `forward`."""
        given = np.asarray(projections)
        volume = self._offload(self._back_project, _with_shape(given, self.projection_shape, 1, "projections")).T
        return volume[..., 0] if given.ndim == 2 and self.volume_shape[2] == 1 else volume

    def _offload(self, function: Callable[[NDArray[Any]], Floats], array: NDArray[Any]) -> Floats:
        nbytes = 8 * (math.prod(self.volume_shape) + math.prod(self.projection_shape))  # each in two layouts
        with flow.Runtime(*self._runtime):
            return flow.offload(function, array, nbytes=nbytes)

    def _project(self, voxels: NDArray[Any]) -> Floats:
        rays = rays_through(self.geometry, self.geometry.grid)
        volume = rays.new_volume()
        views = rays.new_views(len(self.geometry.angles))
        arrays.assign(rays.planes(volume), voxels.T)
        rays.projection(volume, rays.beam(slice(None)), views)()
        return rays.measured(views)

    def _back_project(self, projections: NDArray[Any]) -> Floats:
        rays = rays_through(self.geometry, self.geometry.grid)
        views = rays.pack(projections, self._lengths())
        volume = rays.new_volume()
        for batch in rays.batches():
            rays.back_projection(views[batch], rays.beam(batch), volume)()
        return rays.planes(volume)

    def _lengths(self) -> Floats:
        """The factor `[row, column]` from the kernels' sums to millimetres along each ray."""
        return self.geometry.slant() * np.float32(self.geometry.grid.voxel)


def _with_shape(array: NDArray[Any], shape: tuple[int, ...], optional: int, what: str) -> NDArray[Any]:
    """Checks an array's shape and type. A 2D array gains the axis `optional`."""
    full = np.expand_dims(array, optional) if array.ndim == 2 else array
    if full.shape != shape or full.dtype.kind not in "biuf":
        raise InputError(
            f"the {what} must be {shape_text(shape)} real numbers, not {shape_text(array.shape)} of {array.dtype}"
        )
    return full

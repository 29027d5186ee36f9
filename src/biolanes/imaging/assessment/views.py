"""Slices in the patient's planes, as radiologists view them: the patient's right is on the left."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.registration.grids import Grid, Matrix, image_of
from biolanes.imaging.segmentation.regions import Box, crop
from biolanes.imaging.volume import Floats, Volume

PIXELS = 256
Vector = NDArray[np.float64]
_PLANES = {
    "Axial": ((-1, 0, 0), (0, 1, 0)),
    "Coronal": ((-1, 0, 0), (0, 0, 1)),
    "Sagittal": ((0, -1, 0), (0, 0, 1)),
}
"""The directions, in RAS, to the right of each picture and to its top."""


class View(NamedTuple):
    """A square of `width` millimetres around `centre`."""

    name: str
    centre: Vector
    right: Vector
    up: Vector
    width: float

    @property
    def grid(self) -> Grid:
        affine = np.eye(4)
        step = self.width / (PIXELS - 1)
        corner = self.centre - (self.right + self.up) * self.width / 2
        affine[:3] = np.transpose([step * self.right, step * self.up, np.cross(self.right, self.up), corner])
        return Grid((PIXELS, PIXELS, 1), affine)

    def sample(self, data: NDArray[Any], affine: Matrix) -> Floats:
        """Resamples a scan as `[row, column]` from the bottom left, with NaN outside the scan."""
        grid = self.grid
        scan = Volume(np.atleast_3d(data), np.asarray(affine, np.float64))
        corners = np.linalg.solve(affine, grid.affine @ [[0, 0, PIXELS, PIXELS], [0, PIXELS] * 2, [0] * 4, [1] * 4])[:3]
        low, high = np.clip([corners.min(axis=1), corners.max(axis=1)], 0, np.subtract(scan.shape, 1)).astype(np.int64)
        image = image_of(crop(scan, Box(low, high + 1).grown(1, scan.shape)))
        values, inside = image.resampled(grid, grid.matrix_to(image.grid))
        return np.where(inside[0], values[0], np.nan)

    def project(self, points: Vector) -> Vector:
        """The column and the row of each point, which is given in RAS."""
        return ((points - self.centre) @ np.array([self.right, self.up]).T / self.width + 0.5) * (PIXELS - 1)

    @property
    def sides(self) -> tuple[str, str]:
        """The letters of the patient's directions at the left and at the top."""
        left, top = ("RASLPI"[int(np.argmax([*way, *-way]))] for way in (-self.right, self.up))
        return left, top


def views(scan: Volume, axial: int, centre: Vector, width: float) -> list[View]:
    """The three planes through a point, or a 2D scan's one. The first is that of the slices along axis `axial`."""
    normal = np.linalg.inv(scan.affine[:3, :3])[axial]
    normal /= np.linalg.norm(normal)
    planes = {name: np.array(ways, np.float64) for name, ways in _PLANES.items()}
    flat = 1 in (*scan.shape, 1)[:3]
    nearest = max(planes, key=lambda name: abs(np.cross(*planes[name]) @ normal)) if flat else "Axial"
    right, up = planes[nearest] - np.outer(planes[nearest] @ normal, normal)
    up -= right * (up @ right) / (right @ right)
    planes[nearest] = np.array([right / np.linalg.norm(right), up / np.linalg.norm(up)])
    return [View(name, centre, planes[name][0], planes[name][1], width) for name in ([nearest] if flat else planes)]

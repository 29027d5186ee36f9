"""Slices in the patient's planes, as radiologists view them: the patient's right is on the left."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from biolanes.imaging.registration.grids import Matrix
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

    def sample(self, data: NDArray[Any], affine: Matrix) -> Floats:
        """`[row, column]` from the bottom left, with NaN beyond the data."""
        data, steps = np.atleast_3d(data), np.linspace(-self.width / 2, self.width / 2, PIXELS)
        points = self.centre + steps[:, None, None] * self.up + steps[:, None] * self.right
        inverse = np.linalg.inv(affine)
        voxels = points @ inverse[:3, :3].T + inverse[:3, 3]
        source = data.astype(np.float32) if data.dtype in (np.bool_, np.float16) else data
        values = ndimage.map_coordinates(source, np.moveaxis(voxels, -1, 0), np.float32, order=1, mode="nearest")
        values[((voxels < -0.5) | (voxels > np.array(data.shape) - 0.5)).any(axis=-1)] = np.nan
        return values

    def project(self, points: Vector) -> Vector:
        """Millimetres to the right of the centre and above it."""
        return (points - self.centre) @ np.array([self.right, self.up]).T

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

"""Chooses the transform from which a registration starts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.imaging.registration import linear
from biolanes.imaging.registration.grids import Grid, Image, Matrix, grid_of
from biolanes.imaging.registration.metrics import Comparison
from biolanes.imaging.volume import Volume

TRIAL_ANGLES = np.radians([-50, -25, 25, 50])
_SAMPLES = 16  # along each axis, to see whether two grids overlap
_ROTATIONS_KEPT = 2  # this many of the rotated starts are optimised
_MARGIN = 1.1  # a start far from the headers' must win by this factor, since noise or symmetry may favour it


def by_headers(fixed: Volume, moving: Volume, must_overlap: bool) -> Matrix:
    """The identity or, between two slices, the move that lays one's plane on the other's."""
    grid = grid_of(fixed)
    other = grid_of(moving)
    if len(grid.axes) != len(other.axes):
        raise InputError(
            f"{fixed.name} is {len(grid.axes)}D, but {moving.name} is {len(other.axes)}D: they must be alike"
        )
    transform = np.eye(4)
    if len(grid.axes) == 2:
        frames = _plane_frame(grid), _plane_frame(other)
        within = np.linalg.solve(frames[1], frames[0])
        left, lengths, right = np.linalg.svd(within[:2, :2])
        if lengths[1] < 0.5:
            raise InputError(f"{fixed.name} and {moving.name} are slices in different planes, so they don't overlap")
        flat = np.diag([1, 1, np.linalg.det(left @ right), 1])
        flat[:2, :2] = left @ right
        flat[:2, 3] = within[:2, 3]
        transform = frames[1] @ flat @ np.linalg.inv(frames[0])
    if _overlap(grid, other, transform) or _overlap(other, grid, np.linalg.inv(transform)):
        return transform
    apart = _to_ras(other, other.centre) - (transform @ [*_to_ras(grid, grid.centre), 1])[:3]
    if must_overlap:
        raise InputError(
            f"{fixed.name} and {moving.name} don't overlap: their headers put them {np.linalg.norm(apart):.0f} mm "
            'apart. If they do show the same anatomy, use --start centres, or start="centres"'
        )
    return linear.translation(apart) @ transform


def checked(start: Any) -> Matrix:
    matrix = np.array(start, np.float64)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.det(matrix) <= 0:
        raise InputError("a matrix to start from must be 4 x 4, finite, and no reflection")
    return matrix


def best(levels: list[tuple[Image, Image]], guess: Matrix, metric: str) -> Matrix:
    """Returns the best of several rigid fits at the coarsest level.

    They start from the guess, from matched centres of mass, and from rotations of the latter. They are judged one level
    finer, by local correlation, which is the surest sign of the same anatomy.
    """
    fixed, moving = levels[-1]
    comparison = Comparison(fixed, moving, metric)
    pivot = linear.translation(_centre_of_mass(fixed))
    centred = linear.translation(_centre_of_mass(moving) - (guess @ pivot)[:3, 3]) @ guess
    rotated = [
        centred @ pivot @ linear.exponential(angle * generator) @ np.linalg.inv(pivot)
        for generator in linear.rotation_generators(fixed.grid)
        for angle in TRIAL_ANGLES
    ]
    coarse = Comparison(fixed, moving, "ncc")
    finer = Comparison(*levels[max(len(levels) - 2, 0)], "ncc")
    rotated.sort(key=lambda transform: -_similarity(coarse, transform))
    fits = [
        linear.ascend(comparison, start, True, 0.05).transform for start in (guess, centred, *rotated[:_ROTATIONS_KEPT])
    ]
    scores = np.array([_similarity(finer, transform) for transform in (guess, *fits)])
    scores[2:] /= _MARGIN
    return (guess, *fits)[int(scores.argmax())]


def _similarity(comparison: Comparison, transform: Matrix) -> float:
    comparison.warp(comparison.grid.matrix_to(comparison.moving.grid, transform))
    return comparison.measure()


def _to_ras(grid: Grid, voxel: NDArray[np.float64]) -> NDArray[np.float64]:
    return grid.affine[:3, :3] @ voxel + grid.affine[:3, 3]


def _centre_of_mass(image: Image) -> NDArray[np.float64]:
    mass = np.maximum(image.values[..., : image.grid.size[0]], 1e-6).T.astype(np.float64)
    return _to_ras(image.grid, np.tensordot(np.indices(mass.shape), mass, 3) / mass.sum())


def _plane_frame(grid: Grid) -> Matrix:
    """Right-handed unit axes at a slice's centre, the first two in its plane."""
    frame = linear.translation(_to_ras(grid, grid.centre))
    frame[:3, :2] = np.linalg.qr(grid.affine[:3, :2])[0]
    frame[:3, 2] = np.cross(frame[:3, 0], frame[:3, 1])
    return frame


def _overlap(grid: Grid, other: Grid, transform: Matrix) -> bool:
    """Whether some of a lattice of points in one grid lies in the other."""
    spanning = np.diag([*(np.array(grid.size) - 1) / (_SAMPLES - 1), 1])
    matrix = grid.matrix_to(other, transform) @ spanning
    lattice = np.indices((_SAMPLES,) * 3).reshape(3, -1)
    offsets = matrix[:3, :3] @ lattice + (matrix[:3, 3] - other.centre)[:, None]
    return bool((np.abs(offsets) <= np.array(other.size)[:, None] / 2).all(axis=0).any())

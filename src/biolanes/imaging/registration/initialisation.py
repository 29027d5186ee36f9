"""Chooses the transform from which a registration starts."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.imaging.registration import linear
from biolanes.imaging.registration.grids import Grid, Image, Matrix, grid_of
from biolanes.imaging.registration.levels import Level
from biolanes.imaging.registration.metrics import Comparison
from biolanes.imaging.volume import Volume

TRIAL_ANGLES = np.radians([-50, -25, 25, 50])
_SAMPLES = 16  # along each axis, to see whether two grids overlap
_KEPT = 2  # this many starts of each kind are optimised
_POSES = 8  # and this many at right angles
_POSE_VOXELS = 50_000
_SLAB_SHARE = 0.45
_LEVELS = 40  # at which a slab is tried
_MARGIN = 1.1  # a start far from the headers' must win by this factor, since noise or symmetry may favour it
_SIGNED_PERMUTATIONS = [
    np.diag([*signs, 1.0])[[*order, 3]]
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
_CUBE_TURNS = [matrix for matrix in _SIGNED_PERMUTATIONS[1:] if np.linalg.det(matrix) > 0]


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
    if overlap(grid, other, transform) or overlap(other, grid, np.linalg.inv(transform)):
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


def best(levels: list[Level], guess: Matrix, metric: str) -> Matrix:
    """Returns the best of several rigid fits at the coarsest levels.

    They start from the guess, from matched centres of mass, from turns of the latter and, for a slab, from places all
    along the other scan. They are judged one level finer, by local correlation, the surest sign of the same anatomy.
    """
    fixed, moving = levels[-1]
    comparison = Comparison(fixed, moving, metric)
    finer = Comparison(*levels[max(len(levels) - 2, 0)], "ncc")
    generators = linear.rotation_generators(fixed.grid)
    turns = [linear.exponential(angle * generator) for generator in generators for angle in TRIAL_ANGLES]
    centred, *turned = _about_centres(levels[-1], guess, [np.eye(4), *turns])
    starts = [guess, centred, *_most_similar(Comparison(fixed, moving, "ncc"), turned, _KEPT)]
    slid = _most_similar(finer, _slid(finer.grid, moving.grid, [guess, centred]), _KEPT)
    fits = [guess]
    fits += [linear.ascend(comparison, start, True, 0.05).transform for start in starts]
    fits += [linear.ascend(finer, start, True, 0.05).transform for start in slid]
    scores = np.array([_similarity(finer, fit) for fit in fits])
    scores[2:] /= _MARGIN
    return fits[int(scores.argmax())]


def other_poses(levels: list[Level], guess: Matrix) -> list[Matrix]:
    """Rigid fits from the likeliest of the starts at which the moving scan lies on its side or upside down."""
    level = next((level for level in levels[-2:] if level.fixed.grid.voxels <= _POSE_VOXELS), levels[-1])
    comparison = Comparison(*level, "ncc")
    starts = _most_similar(comparison, _about_centres(level, guess, _right_angles(comparison.grid)), _POSES)
    return [linear.ascend(comparison, start, True, 0.05).transform for start in starts]


def _about_centres(level: Level, guess: Matrix, turns: list[Matrix]) -> list[Matrix]:
    """For each turn, the guess with the centres of mass matched, and turned about them."""
    pivot = linear.translation(_centre_of_mass(level.fixed))
    centred = linear.translation(_centre_of_mass(level.moving) - (guess @ pivot)[:3, 3]) @ guess
    return [centred @ pivot @ turn @ np.linalg.inv(pivot) for turn in turns]


def _most_similar(comparison: Comparison, starts: list[Matrix], count: int) -> list[Matrix]:
    return sorted(starts, key=lambda start: -_similarity(comparison, start))[:count]


def is_slab(grid: Grid, other: Grid) -> bool:
    """Whether a grid is so much thinner than the other that their centres say nothing of where it belongs."""
    return len(grid.axes) == 3 and bool(grid.extent.min() < _SLAB_SHARE * other.extent.min())


def _right_angles(grid: Grid) -> list[Matrix]:
    """The rotations, in RAS, by which a scan lies on its side or upside down. A slice stays in its plane."""
    frame = np.eye(4)
    frame[:3, :3] = np.linalg.qr(grid.affine[:3, :3])[0]
    return [frame @ turn @ frame.T for turn in _CUBE_TURNS if len(grid.axes) == 3 or turn[2, 2] == 1]


def _slid(grid: Grid, other: Grid, starts: list[Matrix]) -> list[Matrix]:
    """Each start with a slab slid along its normal to every level of the other grid. Other scans have none."""
    if not is_slab(grid, other):
        return []
    axis = int(grid.extent.argmin())
    slid: list[Matrix] = []
    for start in starts:
        normal = start[:3, :3] @ grid.affine[:3, axis] / grid.spacing[axis]
        middle = normal @ (_to_ras(other, other.centre) - (start @ [*_to_ras(grid, grid.centre), 1])[:3])
        reach = np.abs(normal @ other.affine[:3, :3]) @ other.size / 2
        slid += [linear.translation((middle + way) * normal) @ start for way in np.linspace(-reach, reach, _LEVELS)]
    return slid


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


def overlap(grid: Grid, other: Grid, transform: Matrix) -> bool:
    """Whether some of a lattice of points in one grid lies in the other."""
    spanning = np.diag([*(np.array(grid.size) - 1) / (_SAMPLES - 1), 1])
    matrix = grid.matrix_to(other, transform) @ spanning
    lattice = np.indices((_SAMPLES,) * 3).reshape(3, -1)
    offsets = matrix[:3, :3] @ lattice + (matrix[:3, 3] - other.centre)[:, None]
    return bool((np.abs(offsets) <= np.array(other.size)[:, None] / 2).all(axis=0).any())

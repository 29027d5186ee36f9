"""Rigid and affine registration: quasi-Newton ascent that starts from the Gauss-Newton matrix."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.registration.grids import Grid, Matrix
from biolanes.imaging.registration.kernels import deformation
from biolanes.imaging.registration.metrics import Comparison

MOST_STEPS = 60
LONGEST_STEP = 2.0  # voxels that a corner of the grid may move in one step
_CORNERS = np.array([(*signs, 1) for signs in itertools.product((-1, 1), repeat=3)])
_POWERS = np.eye(4, 3, dtype=int)  # the powers of x, y and z in each entry of (x, y, z, 1)
_PRODUCTS = _POWERS[:, None] + _POWERS  # and in the product of two entries
# Where the entries of the gradient `[i, entry]` and of the curvature `[i, entry, j, entry]` lie among the moments.
_GRADIENT_AT = np.add.outer(deformation.SLOPES, _POWERS[:, 0]), _POWERS[:, 1], _POWERS[:, 2]
_CURVATURE_AT = (
    np.array(deformation.WEIGHTS)[:, None, :, None] + _PRODUCTS[:, None, :, 0],
    _PRODUCTS[:, None, :, 1],
    _PRODUCTS[:, None, :, 2],
)


class Fit(NamedTuple):
    """`transform` takes a point of the fixed image to the moving image, in RAS."""

    transform: Matrix
    converged: bool
    iterations: int


def ascend(comparison: Comparison, transform: Matrix, rigid: bool, tolerance: float) -> Fit:
    """Improves the transform until a step would move no voxel by `tolerance` voxels.

    The overlap is held as it is at the start: one that changed would make the similarity jump.
    """
    grid = comparison.grid
    moving = comparison.moving.grid
    generators = _generators(grid, rigid)
    matrix = grid.matrix_to(moving, transform)
    centring = translation(grid.centre)
    uncentring = translation(-grid.centre)
    corners = _CORNERS * [*grid.centre, 1]
    basis = generators[:, :3].reshape(-1, 12)
    moments = _Moments(comparison)

    comparison.warp(matrix)
    value = comparison.measure()
    sums = moments.compute()
    gradient = basis @ _gradient(sums)
    curvature = basis @ _curvature(sums) @ basis.T
    if not np.trace(curvature) > 0:
        return Fit(transform, True, 0)
    inverse = np.linalg.inv(curvature + 1e-4 * np.trace(curvature) / len(basis) * np.eye(len(basis)))
    trust_radius = LONGEST_STEP
    converged = False
    steps = 0
    while steps < MOST_STEPS and not converged:
        steps += 1
        step = inverse @ gradient
        length = np.abs(corners @ (generators.T @ step)).max()
        if length > trust_radius:
            step = step * trust_radius / length
            length = trust_radius
        trial = matrix @ centring @ exponential((generators.T @ step).T) @ uncentring
        comparison.warp(trial, keep_overlap=True)
        if (trial_value := comparison.measure()) > value:
            matrix = trial
            value = trial_value
            trust_radius = min(2 * trust_radius, LONGEST_STEP)
            converged = steps > 1 and length < tolerance
            if not converged:
                trial_gradient = basis @ _gradient(moments.compute())
                inverse = _bfgs(inverse, step, gradient - trial_gradient, steps == 1)
                gradient = trial_gradient
        else:
            trust_radius = length / 4
            converged = trust_radius < tolerance
    return Fit(moving.affine @ matrix @ np.linalg.inv(grid.affine), converged, steps)


def _bfgs(inverse: Matrix, step: NDArray[np.float64], change: NDArray[np.float64], first: bool) -> Matrix:
    """The updated inverse curvature. Noise inflates the Gauss-Newton matrix, so the first step also rescales it."""
    if (product := step @ change) <= 0:
        return 2 * inverse
    if first:
        inverse = inverse * min(float(product / (change @ inverse @ change)), 10)
    mixing = np.eye(len(step)) - np.outer(step, change) / product
    return mixing @ inverse @ mixing.T + np.outer(step, step) / product


def translation(offset: NDArray[np.float64]) -> Matrix:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def exponential(generator: Matrix) -> Matrix:
    """The exponential of a small matrix, by scaling and squaring.

    Importing SciPy for it would take longer than the whole linear stage.
    """
    small = generator / 64
    identity = np.eye(len(generator))
    return np.linalg.matrix_power(identity + small @ (identity + small @ (identity + small / 3) / 2), 64)


def rotation_generators(grid: Grid) -> list[Matrix]:
    """The generators, in RAS, of the rotations in each plane of the grid."""
    frame = np.linalg.qr(grid.affine[:3, :3])[0]
    generators: list[Matrix] = []
    for a, b in itertools.combinations(grid.long_axes, 2):
        rotation = np.zeros((4, 4))
        rotation[:3, :3] = np.outer(frame[:, a], frame[:, b]) - np.outer(frame[:, b], frame[:, a])
        generators.append(rotation)
    return generators


def _generators(grid: Grid, rigid: bool) -> NDArray[np.float64]:
    """The motions to combine, in voxels from the grid's centre. Each moves the grid's rim by about a millimetre."""
    units = np.eye(4)
    spacing = grid.spacing
    radius = np.linalg.norm(grid.centre * spacing)
    shifts = [np.outer(units[a], units[3]) / spacing[a] for a in grid.axes if grid.size[a] > 3 or not grid.long_axes]
    if rigid:
        linear = grid.affine * [1, 1, 1, 0] + np.diag(units[3])
        others = [np.linalg.solve(linear, rotation @ linear) for rotation in rotation_generators(grid)]
        for rotation in others:
            rotation[:, len(grid.axes) : 3] = 0
    else:
        others = [
            np.outer(units[a], units[b]) * spacing[b] / spacing[a] for a in grid.long_axes for b in grid.long_axes
        ]
    return np.array(shifts + [other / radius for other in others])


class _Moments:
    """The sums over the image that make the normal equations."""

    def __init__(self, comparison: Comparison) -> None:
        grid = comparison.grid
        self._rows = np.zeros((*grid.shape[:2], deformation.MOMENTS), np.float32)
        self._launch = comparison.moments_launch(self._rows)
        self._y, self._z = (np.vander(np.arange(grid.size[a]) - grid.centre[a], 3, increasing=True) for a in (1, 2))

    def compute(self) -> NDArray[np.float64]:
        """The moments of the last measurement, as `[sum of row_moments, power of y, power of z]`."""
        self._launch()
        return np.einsum("zc,zbm->mbc", self._z, self._y.T @ self._rows)


def _gradient(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """The gradient of the similarity in the 12 entries of a motion's 3 x 4 matrix."""
    return sums[_GRADIENT_AT].ravel()


def _curvature(sums: NDArray[np.float64]) -> Matrix:
    """The Gauss-Newton matrix for the same 12 entries."""
    return sums[_CURVATURE_AT].reshape(12, 12)

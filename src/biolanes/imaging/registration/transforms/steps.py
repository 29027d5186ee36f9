"""A transform: linear maps and displacement fields, through which a point passes in turn."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.registration.grids import NO_FIELD, Grid, Matrix, grid_of, image_of
from biolanes.imaging.registration.kernels import displacing
from biolanes.imaging.registration.kernels.bands import ROW_MULTIPLE, band_count
from biolanes.imaging.registration.resampling import Mapping, combined
from biolanes.imaging.volume import Floats, Volume

_FITTED_SIDE = 24  # voxels along each axis to which a field's linear part is fitted
_SECONDS_PER_POINT = 2e-8
_TOLERATED_SHARE = 0.01  # of an image's voxels may lie outside a field without a warning


class Field(NamedTuple):
    """Takes voxel p of the grid to p + voxels[p] or, if `backwards`, the latter to p."""

    grid: Grid
    voxels: Floats
    name: str
    backwards: bool = False

    @classmethod
    def of(cls, components: Sequence[Volume], to_ras: Matrix) -> "Field":
        """From an image of each component of the displacement, in millimetres along the axes of `to_ras`."""
        grid = grid_of(components[0])
        millimetres = np.stack([image_of(component).values for component in components])
        if not np.isfinite(millimetres).all():
            raise InputError(f"{components[0].name}: some of its displacements are NaN or infinite")
        voxels = combined(grid.shape, np.zeros((4, 4)), np.linalg.solve(grid.affine, to_ras), millimetres)
        return cls(grid, voxels, components[0].name)

    def linear_part(self) -> Matrix:
        """The nearest affine map, in the grid's voxels."""
        axes = [np.arange(0, size, -(-size // _FITTED_SIDE)) for size in self.grid.size]
        x, y, z = (axis.ravel() for axis in np.meshgrid(*axes))
        matrix = np.eye(4)
        lattice = np.stack([x, y, z, np.ones(len(x))], axis=1)
        matrix[:3] += np.linalg.lstsq(lattice, self.voxels[:, z, y, x].T, rcond=None)[0].real.T
        return matrix

    def inverse(self) -> tuple["Step", ...]:
        """The steps that undo this one. The linear part goes first, so that the search starts near its solution."""
        if self.backwards:
            return (self._replace(backwards=False),)
        linear = self.linear_part()
        if not np.linalg.det(linear) > 1e-6:
            raise InputError(f"{self.name}: flattens or mirrors its whole grid, so it has no inverse")
        undo = np.linalg.inv(linear)
        rest = combined(self.grid.shape, undo - np.eye(4), undo, self.voxels)
        return self.grid.affine @ undo @ np.linalg.inv(self.grid.affine), Field(self.grid, rest, self.name, True)


Step = Matrix | Field


@dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """A map from the fixed image's space to the moving image's, in RAS. A linear step is a 4 x 4 matrix."""

    steps: tuple[Step, ...]

    def __repr__(self) -> str:
        return f"<Transform: {', '.join('field' if isinstance(step, Field) else 'linear' for step in self.steps)}>"

    def inverse(self) -> "Transform":
        undone = (step.inverse() if isinstance(step, Field) else (np.linalg.inv(step),) for step in self.steps[::-1])
        return Transform(tuple(step for steps in undone for step in steps))

    @property
    def affine(self) -> Matrix:
        """The whole map if it is linear, and otherwise the one in which each field is replaced by its linear part."""
        matrix = np.eye(4)
        for step in self.steps:
            if not isinstance(step, Field):
                matrix = step @ matrix
            elif not step.backwards:
                matrix = step.grid.affine @ step.linear_part() @ np.linalg.solve(step.grid.affine, matrix)
        return matrix

    def __call__(self, points: ArrayLike) -> NDArray[np.float64]:
        """Where points `[n, 3]` of the fixed space lie in the moving space."""
        moved = np.array(points, np.float64, ndmin=2)
        if moved.shape[1:] != (3,) or not np.isfinite(moved).all():
            raise InputError("points must be an array of n x 3 finite numbers; an image needs a grid to go `like`")
        for step in self.steps:
            if not isinstance(step, Field):
                moved = _times(step, moved)
            elif count := len(moved):
                padded = np.resize(moved, (-(-count // ROW_MULTIPLE) * ROW_MULTIPLE, 3))
                voxels = _times(np.linalg.inv(step.grid.affine), padded)
                places = np.ascontiguousarray(voxels.T, np.float32).reshape(3, 1, -1, ROW_MULTIPLE)
                _report(step, _move(step, places).ravel()[:count], "points", 0)
                moved = _times(step.grid.affine, places.reshape(3, -1).T[:count])
        return moved

    def mapping(self, grid: Grid) -> Mapping:
        """Where each voxel of a grid in the fixed space takes its value from."""
        to_ras = grid.affine  # from `places` or, until there are any, from the grid's voxels
        places = NO_FIELD
        for step in self.steps:
            if not isinstance(step, Field):
                to_ras = step @ to_ras
                continue
            matrix = np.linalg.solve(step.grid.affine, to_ras)
            places = combined(grid.shape, matrix * [0, 0, 0, 1] if len(places) else matrix, matrix, places)
            _report(step, _move(step, places)[..., : grid.size[0]], "voxels", _TOLERATED_SHARE)
            to_ras = step.grid.affine
        return Mapping(grid, to_ras, combined(grid.shape, -np.eye(4), np.eye(4), places) if len(places) else places)


def _times(matrix: Matrix, points: NDArray[Any]) -> NDArray[np.float64]:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def _move(field: Field, places: Floats) -> NDArray[np.bool_]:
    """Moves the places, and returns those for which the field has no answer."""
    failed = lanes.empty(places.shape[1:], np.bool_)
    kernel = displacing.undisplace if field.backwards else displacing.displace
    arguments = field.voxels, field.grid.size[0], places, failed
    flow.launch(kernel, band_count(places.shape), *arguments, seconds=_SECONDS_PER_POINT * failed.size)
    return failed


def _report(field: Field, failed: NDArray[np.bool_], noun: str, tolerated_share: float) -> None:
    count = np.count_nonzero(failed)
    if field.backwards and count:
        fault = "can't be inverted, since it folds or nearly so,"
    elif count > tolerated_share * failed.size:
        fault = "does not reach, and so has no effect,"
    else:
        return
    warnings.warn(f"{field.name}: the field {fault} at {count:,} of {failed.size:,} {noun}", InputWarning, stacklevel=3)

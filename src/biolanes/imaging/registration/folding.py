"""The Jacobian determinants of a field, and the removal of its folds."""

import itertools

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.flow import arrays
from biolanes.imaging import filters
from biolanes.imaging.registration.grids import Grid, over_bands, pass_seconds
from biolanes.imaging.registration.kernels import deformation, folds
from biolanes.imaging.volume import Floats

LEAST_JACOBIAN = 0.02
_LOCAL_ROUNDS = 24


def determinants(field: Floats, grid: Grid) -> tuple[Floats, Floats]:
    """The Jacobian determinant at each voxel, and the least among the eight corners that meet there."""
    mean = arrays.empty(grid.shape)
    least = arrays.empty(grid.shape)
    over_bands(grid.shape, deformation.jacobian, field, grid.size[0], mean, least)
    return mean, least


def unfold(field: Floats, grid: Grid) -> None:
    """Smooths the field around any corner that is folded or nearly so, until none is.

    If that fails, the whole field is smoothed and shrunk, which removes every fold in the end. Only the rows beside a
    change are looked at again.
    """
    marks = arrays.empty(grid.shape)
    unchecked = np.ones(grid.shape[:2], np.bool_)
    for attempt in itertools.count():
        counts = _mark(field, grid, unchecked, marks)
        if not counts.any():
            return
        if attempt < _LOCAL_ROUNDS and counts.sum() < 100 + grid.voxels // 1000:
            changed = _widened(counts > 0)
            _smooth_near(field, marks, changed, 1 + attempt // 4)
            unchecked = _widened(changed)
        else:
            along_z, *others = grid.gaussian(0.8)
            weights = [along_z * (1 if attempt < _LOCAL_ROUNDS else 0.98), *others]
            for k in range(3):
                arrays.assign(field[k], filters.separable(field[k], weights, out=marks))
            unchecked[...] = True


def _mark(field: Floats, grid: Grid, chosen: NDArray[np.bool_], marks: Floats) -> NDArray[np.int32]:
    """Marks the folded voxels in the chosen rows `[z, y]`, and returns their number in each row."""
    rows = np.flatnonzero(chosen).astype(np.int32)
    found = np.empty(len(rows), np.float32)
    arguments = rows, field, grid.size[0], LEAST_JACOBIAN, marks, lanes.output(found)
    flow.launch(folds.mark, len(rows), *arguments, seconds=pass_seconds((len(rows), grid.shape[2])))
    counts = np.zeros(chosen.shape, np.int32)
    counts[chosen] = found
    return counts


def _smooth_near(field: Floats, marks: Floats, chosen: NDArray[np.bool_], sweeps: int) -> None:
    """Within a voxel of each mark, replaces the field with the mean of the 27 voxels around, `sweeps` times."""
    rows = arrays.put(np.flatnonzero(chosen), np.int32)
    near = arrays.empty((len(rows), marks.shape[2]), np.bool_)
    means = arrays.empty((len(rows), 3, marks.shape[2]))
    seconds = pass_seconds(near.shape)
    flow.launch(folds.surround, len(rows), rows, marks, near, seconds=seconds)
    average = flow.prepare(folds.average, len(rows), rows, near, field, means, seconds=seconds / 4)
    replace = flow.prepare(folds.replace, len(rows), rows, near, means, field, seconds=seconds / 8)
    for _ in range(sweeps):
        average()
        replace()


def _widened(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The rows `[z, y]` that are chosen or lie beside one that is."""
    wide = chosen.copy()
    for lines in (wide, wide.T):
        lines[1:] |= lines[:-1]
        lines[:-1] |= lines[1:]
    return wide

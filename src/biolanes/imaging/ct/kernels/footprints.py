"""The system matrix of the CT projectors, and what a back-projection does to a voxel.

The model is distance-driven (De Man and Basu, 2004). A voxel's footprint on the detector is a box, and the boxes of
neighbouring voxels abut. The weight of voxel (x, y, z) in the pixel (column, row) of one view is

    A[column, row; x, y, z] = W[column; x, y] * H[row; z]

    W[column; x, y] = chord * |[left, right] & [column, column + 1]|
    H[row; z]       = |[base + z * height, base + (z + 1) * height] & [row, row + 1]|

where |a & b| is the length of the overlap of two intervals. `footprint` gives left, right and chord, and `axial` has H,
which is the identity unless the beam is a cone. The projection and the back-projection use the same weights, so each is
the other's transpose. Lengths are in voxels, and the caller applies the slant of each ray to the detector.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Vector

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
Floats1 = Array1[np.float32]
Floats2 = Array2[np.float32]
Floats3 = Array3[np.float32]


class Direction(ln.Record):
    """The angle of a view. The detector's columns run along (cos, sin), and the rays along (-sin, cos)."""

    cos: np.float32
    sin: np.float32


class Beam(NamedTuple):
    """Some views of a scan. Detector coordinates count pixels from its corner, so column c covers c to c + 1."""

    directions: Array1[Direction]
    convergence: np.float32  # 1 / the distance from the source to the axis; 0 for a parallel beam
    scale: np.float32  # the number of columns that a voxel on the axis covers
    axis: np.float32  # the column coordinate of the axis


class Update(NamedTuple):
    """How the back-projected sum s changes a voxel x: x <- max(x + gain * s, floor), with these variations."""

    gain: np.float32
    floor: np.float32
    normalised: bool  # divide s by the sum of the voxel's weights, as if the detector had no edges
    multiplicative: bool  # multiply s by x
    magnified: bool  # weight each view by the magnification once more, as FBP of a fan beam does


def clamp(value: Vector, low: Vector | np.float32, high: Vector | np.float32) -> Vector:
    return ln.minimum(ln.maximum(value, low), high)


def footprint(
    beam: Beam, diverges: int, cos: np.float32, sin: np.float32, x: Vector, y: np.float32
) -> tuple[Vector, Vector, Vector, Vector]:
    """Returns left, right, chord and magnification for the voxels at (x, y) from the axis.

        magnification = 1 / (1 + convergence * (y cos - x sin))
        centre        = axis + scale * magnification * (x cos + y sin)
        left, right   = centre -+ scale * magnification * steepness / 2
        chord         = 1 / steepness

    The steepness is the larger component of the ray's direction, taken per unit of depth from the source. Turning both
    the view and the voxels by a right angle changes no bit of the result.
    """
    magnification = ln.splat(1, np.float32)
    steepness = ln.splat(ln.maximum(abs(sin), abs(cos)), np.float32)
    if diverges:
        magnification = ONE / ln.fma(y * cos - x * sin, beam.convergence, ONE)
        steepness = ln.maximum(abs(x * beam.convergence - sin), abs(y * beam.convergence + cos)) * magnification
    scale = magnification * beam.scale
    centre = ln.fma(x * cos + y * sin, scale, beam.axis)
    half_width = steepness * scale * HALF
    return centre - half_width, centre + half_width, ONE / steepness, magnification


def updated(update: Update, value: Vector, change: Vector) -> Vector:
    """The new values of some voxels, where `change` is gain * s."""
    return ln.maximum(value + (value * change if update.multiplicative else change), update.floor)

"""What the CT projectors share: the beam, the shadow of a voxel, and what a back-projection does to the voxel.

The weight of a voxel in a detector pixel is

    chord * (overlap of its shadow with the column) * (overlap of its shadow with the row)

where a shadow is a box, and the boxes of neighbouring voxels abut. Only a cone beam has the last factor. Both
directions take their weights from `shadows`, so each is the other's transpose. Lengths are in voxels, and the slant of
a ray to the detector is the caller's.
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


class Beam(NamedTuple):
    """Detector coordinates count pixels from the detector's corner, so pixel c covers c to c + 1."""

    directions: Floats2  # [view, (cos, sin)]: columns run along (cos, sin), and rays along (-sin, cos)
    convergence: np.float32  # 1 / the distance from the source to the axis; 0 for a parallel beam
    scale: np.float32  # columns that a voxel on the axis covers
    axis: np.float32  # the column coordinate of the axis


class Update(NamedTuple):
    """What becomes of a voxel x and its back-projected sum s: `max(x + gain * s, floor)`, unless these say more."""

    gain: np.float32
    floor: np.float32
    normalised: bool  # divide s by the sum of the voxel's weights, as if the detector had no edges
    multiplicative: bool  # multiply s by x
    magnified: bool  # weight each view by the magnification once more, as FBP of a fan does


def shadows(
    beam: Beam, diverges: int, cos: np.float32, sin: np.float32, x: Vector, y: np.float32
) -> tuple[Vector, Vector, Vector, Vector]:
    """For voxels at (x, y) from the axis: their shadows' left and right edges, their chords and magnifications.

    A quarter turn of both the view and the voxels changes no bit.
    """
    along = x * cos + y * sin
    magnification = ln.splat(1, np.float32)
    steepest = ln.splat(ln.maximum(abs(sin), abs(cos)), np.float32)
    if diverges:
        magnification = ONE / ln.fma(y * cos - x * sin, beam.convergence, ONE)
        steepest = ln.maximum(abs(x * beam.convergence - sin), abs(y * beam.convergence + cos)) * magnification
    scale = magnification * beam.scale
    centre = ln.fma(along, scale, beam.axis)
    half = steepest * scale * HALF
    return centre - half, centre + half, ONE / steepest, magnification


def updated(update: Update, value: Vector, change: Vector) -> Vector:
    return ln.maximum(value + (value * change if update.multiplicative else change), update.floor)

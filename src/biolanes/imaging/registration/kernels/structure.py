"""Compares two images by the directions of their edges, which don't depend on their contrasts.

An image's descriptor is `[channel, z, y, x]`: the traceless part of g g' / (|g|^2 + floor), for its gradient g, in an
orthonormal basis. The product of two descriptors is 1 where strong edges are parallel, whichever side is the brighter.
It is -1/2 where they cross, and 0 on average where the images have nothing to do with each other.
"""

from typing import Any, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import Triple, band_of, gradient
from biolanes.imaging.registration.kernels.planes import RAW_CURVATURE, RAW_FORCE
from biolanes.imaging.registration.kernels.similarity import Pair
from biolanes.lanes import Vector

CHANNELS = 5
_ROOT_3 = np.float32(np.sqrt(3))

# The sums of `agreement`. F and W are the descriptors, f and w the intensities, and c is the edges' signed cosine.
COUNT, SUM_FW, SUM_FF, SUM_WW, SIGNED, UNSIGNED = range(6)  # the last two are the sums of c^7 and of |c|^7
VALUE_F, VALUE_W, VALUE_FF, VALUE_WW, VALUE_FW = range(6, 11)
SUM_F = 11  # one for each channel
SUM_W = SUM_F + CHANNELS
SUMS = SUM_W + CHANNELS


class Edges(NamedTuple):
    """How an image's gradient is scaled."""

    to_space: ln.Array2[np.float32]  # 3 x 3, from differences between voxels to the gradient in the fixed image's RAS
    floor: np.float32  # an edge whose squared gradient is well below this counts for little


class Descriptors(NamedTuple):
    """Those of the fixed and of the warped image, and the voxels in which the images overlap."""

    fixed: ln.Array4[np.float32]
    warped: ln.Array4[np.float32]
    inside: ln.Array3[np.bool_]


def _direction(image: ln.Array3[np.float32], edges: Edges, z: int, y: int, x: int) -> Triple:
    """g / sqrt(|g|^2 + floor)."""
    dx, dy, dz = gradient(image, z, y, x)
    m = edges.to_space
    gx = dx * m[0, 0] + dy * m[0, 1] + dz * m[0, 2]
    gy = dx * m[1, 0] + dy * m[1, 1] + dz * m[1, 2]
    gz = dx * m[2, 0] + dy * m[2, 1] + dz * m[2, 2]
    scale = 1 / ln.sqrt(gx * gx + gy * gy + gz * gz + edges.floor)
    return gx * scale, gy * scale, gz * scale


def _descriptor(direction: Triple) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    x, y, z = direction
    return (
        x * y * _ROOT_3,
        x * z * _ROOT_3,
        y * z * _ROOT_3,
        (x * x - y * y) * _ROOT_3 * 0.5,
        z * z - (x * x + y * y) * 0.5,
    )


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def describe(item: int, image: ln.Array3[np.float32], edges: Edges, out: ln.Array4[np.float32]) -> None:
    """The image's descriptor."""
    z, first, last = band_of(item, image.shape[1])
    for y in range(first, last):
        for x in range(0, image.shape[2], ln.count()):
            descriptor = _descriptor(_direction(image, edges, z, y, x))
            for channel in range(CHANNELS):
                ln.store(out, (channel, z, y, x), descriptor[channel])


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def agreement(item: int, pair: Pair, fixed_edges: Edges, warped_edges: Edges, out: ln.Array2[np.float32]) -> None:
    """Each item's SUMS sums over the overlap, from which come the correlations of the edges and of the intensities."""
    z, first, last = band_of(item, pair.fixed.shape[1])
    sums = ln.registers(np.float32, SUMS)
    for k in range(SUMS):
        sums[k] = ln.splat(0, np.float32)
    for y in range(first, last):
        for x in range(0, pair.fixed.shape[2], ln.count()):
            counted = ln.convert(ln.load(pair.inside, (z, y, x)), np.float32)
            fx, fy, fz = _direction(pair.fixed, fixed_edges, z, y, x)
            wx, wy, wz = _direction(pair.warped, warped_edges, z, y, x)
            _add_edges(sums, (fx * counted, fy * counted, fz * counted), (wx * counted, wy * counted, wz * counted))
            f = ln.load(pair.fixed, (z, y, x)) * counted
            w = ln.load(pair.warped, (z, y, x)) * counted
            sums[COUNT] += counted
            sums[VALUE_F] += f
            sums[VALUE_W] += w
            sums[VALUE_FF] += f * f
            sums[VALUE_WW] += w * w
            sums[VALUE_FW] += f * w
    for k in range(SUMS):
        out[item, k] = ln.total(sums[k])


def _add_edges(sums: Any, fixed: Triple, warped: Triple) -> None:
    f = _descriptor(fixed)
    w = _descriptor(warped)
    for channel in range(CHANNELS):
        sums[SUM_F + channel] += f[channel]
        sums[SUM_W + channel] += w[channel]
        sums[SUM_FW] += f[channel] * w[channel]
        sums[SUM_FF] += f[channel] * f[channel]
        sums[SUM_WW] += w[channel] * w[channel]
    cosine = fixed[0] * warped[0] + fixed[1] * warped[1] + fixed[2] * warped[2]
    cube = cosine * cosine * cosine
    seventh = cube * cube * cosine  # so high a power hears only the edges that both images have
    sums[SIGNED] += seventh
    sums[UNSIGNED] += ln.absolute(seventh)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def shared_force(
    item: int,
    pair: Descriptors,
    inverse_squares: ln.Array1[np.float32],
    scratch: ln.Array4[np.float32],
    totals: ln.Array1[np.float32],
) -> None:
    """The force (F grad W - W grad F) / 2 and the curvature (|grad F|^2 + |grad W|^2) / 2, summed over the channels.

    The force is the gradient of the sum of F W sqrt(Jacobian), and `totals` gets each item's sum of F W. It is zero
    wherever one image has no edge, so nothing is gained by shrinking what only the other one shows.
    """
    z, first, last = band_of(item, pair.inside.shape[1])
    total = ln.splat(0, np.float32)
    force = ln.registers(np.float32, 3)
    for y in range(first, last):
        for x in range(0, pair.inside.shape[2], ln.count()):
            counted = ln.convert(ln.load(pair.inside, (z, y, x)), np.float32)
            curvature = ln.splat(0, np.float32)
            for axis in range(3):
                force[axis] = ln.splat(0, np.float32)
            for channel in range(len(pair.fixed)):
                f = ln.load(pair.fixed, (channel, z, y, x))
                w = ln.load(pair.warped, (channel, z, y, x))
                df = gradient(pair.fixed[channel], z, y, x)
                dw = gradient(pair.warped[channel], z, y, x)
                total += counted * f * w
                for axis in range(3):
                    force[axis] += f * dw[axis] - w * df[axis]
                    curvature += (df[axis] * df[axis] + dw[axis] * dw[axis]) * inverse_squares[axis]
            for axis in range(3):
                ln.store(scratch, (RAW_FORCE + axis, z, y, x), force[axis] * counted * inverse_squares[axis] * 0.5)
            ln.store(scratch, (RAW_CURVATURE, z, y, x), curvature * counted * 0.5)
    totals[item] = ln.total(total)

"""Turns the slope of a similarity into motion. Fields are `[component, z, y, x]`: x, y and z, in voxels."""

from typing import Any, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import Triple, band_of, differences, gradient
from biolanes.imaging.registration.kernels.planes import (
    CURVATURE,
    FORCE,
    NEXT_FIELD,
    RAW_CURVATURE,
    RAW_FORCE,
    SLOPE,
    WEIGHT,
)
from biolanes.lanes import Vector

# Where each group of the sums of `row_moments` starts. Within a group, the power of t rises from 0.
SLOPE_X, SLOPE_Y, SLOPE_Z = range(0, 6, 2)
WEIGHT_XX, WEIGHT_XY, WEIGHT_XZ, WEIGHT_YY, WEIGHT_YZ, WEIGHT_ZZ = range(6, 24, 3)
MOMENTS = 24
SLOPES = (SLOPE_X, SLOPE_Y, SLOPE_Z)
WEIGHTS = ((WEIGHT_XX, WEIGHT_XY, WEIGHT_XZ), (WEIGHT_XY, WEIGHT_YY, WEIGHT_YZ), (WEIGHT_XZ, WEIGHT_YZ, WEIGHT_ZZ))
_FIXED_POINT = 2**14  # the value of one voxel in `momentum`


class Fluid(NamedTuple):
    """The coefficients of the velocity in `advance`."""

    gain: np.float32
    damping: np.float32
    inertia: np.float32


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def row_moments(
    item: int,
    warped: ln.Array3[np.float32],
    slope: ln.Array3[np.float32],
    weight: ln.Array3[np.float32],
    centre: np.float32,
    out: ln.Array3[np.float32],
) -> None:
    """The sums along each row that make an affine step's normal equations, as `out[z, y]`.

    With g the image's gradient and t = x - centre, they are slope g_i (1, t) for each i, and then
    weight g_i g_j (1, t, t^2) for each j >= i.
    """
    z, first, last = band_of(item, warped.shape[1])
    sums = ln.registers(np.float32, MOMENTS)
    for y in range(first, last):
        for k in range(MOMENTS):
            sums[k] = ln.splat(0, np.float32)
        for x in range(0, warped.shape[2], ln.count()):
            gx, gy, gz = gradient(warped, z, y, x)
            s = ln.load(slope, (z, y, x))
            w = ln.load(weight, (z, y, x))
            t = ln.iota(np.float32) + (np.float32(x) - centre)
            _add_linear(sums, SLOPE_X, s * gx, t)
            _add_linear(sums, SLOPE_Y, s * gy, t)
            _add_linear(sums, SLOPE_Z, s * gz, t)
            _add_quadratic(sums, WEIGHT_XX, w * gx * gx, t)
            _add_quadratic(sums, WEIGHT_XY, w * gx * gy, t)
            _add_quadratic(sums, WEIGHT_XZ, w * gx * gz, t)
            _add_quadratic(sums, WEIGHT_YY, w * gy * gy, t)
            _add_quadratic(sums, WEIGHT_YZ, w * gy * gz, t)
            _add_quadratic(sums, WEIGHT_ZZ, w * gz * gz, t)
        for k in range(MOMENTS):
            out[z, y, k] = ln.total(sums[k])


def _add_linear(sums: Any, at: int, value: Vector, t: Vector) -> None:
    sums[at] += value
    sums[at + 1] += value * t


def _add_quadratic(sums: Any, at: int, value: Vector, t: Vector) -> None:
    _add_linear(sums, at, value, t)
    sums[at + 2] += value * t * t


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def body_force(
    item: int, warped: ln.Array3[np.float32], inverse_squares: ln.Array1[np.float32], scratch: ln.Array4[np.float32]
) -> None:
    """Turns the slope and the weight into the raw force, slope g, and the raw curvature, weight |g|^2.

    g is the image's gradient in space: `inverse_squares` has 1 / spacing^2 for each axis.
    """
    z, first, last = band_of(item, warped.shape[1])
    for y in range(first, last):
        for x in range(0, warped.shape[2], ln.count()):
            dx, dy, dz = gradient(warped, z, y, x)
            gx = dx * inverse_squares[0]
            gy = dy * inverse_squares[1]
            gz = dz * inverse_squares[2]
            slope = ln.load(scratch, (SLOPE, z, y, x))
            weight = ln.load(scratch, (WEIGHT, z, y, x))
            ln.store(scratch, (RAW_FORCE, z, y, x), slope * gx)
            ln.store(scratch, (RAW_FORCE + 1, z, y, x), slope * gy)
            ln.store(scratch, (RAW_FORCE + 2, z, y, x), slope * gz)
            ln.store(scratch, (RAW_CURVATURE, z, y, x), weight * (gx * dx + gy * dy + gz * dz))


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def power_sums(item: int, image: ln.Array3[np.float32], sums: ln.Array2[np.float32]) -> None:
    """`sums[:, item]` gets the sum of the band's values, and that of their squares."""
    z, first, last = band_of(item, image.shape[1])
    values = ln.splat(0, np.float32)
    squares = ln.splat(0, np.float32)
    for y in range(first, last):
        for x in range(0, image.shape[2], ln.count()):
            value = ln.load(image, (z, y, x))
            values += value
            squares = ln.fma(value, value, squares)
    sums[0, item] = ln.total(values)
    sums[1, item] = ln.total(squares)


def _upwind(speed: Vector, backward: Vector, forward: Vector) -> Vector:
    return speed * ln.select(speed > 0, forward, backward)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def advance(
    item: int, field: ln.Array4[np.float32], fluid: Fluid, momentum: ln.Array4[np.int16], scratch: ln.Array4[np.float32]
) -> None:
    """One step: the next field is u + v + (grad u) v, with upwind differences.

    The velocity v is gain force / (curvature + damping) + inertia v', shortened to less than a voxel. `momentum`
    holds the last step's v', in fixed point to save memory.
    """
    z, first, last = band_of(item, field.shape[2])
    v = ln.registers(np.float32, 3)
    for y in range(first, last):
        for x in range(0, field.shape[3], ln.count()):
            mobility = fluid.gain / (ln.load(scratch, (CURVATURE, z, y, x)) + fluid.damping)
            for k in range(3):
                before = ln.convert(ln.load(momentum, (k, z, y, x)), np.float32) * (1 / _FIXED_POINT)
                v[k] = ln.load(scratch, (FORCE + k, z, y, x)) * mobility + before * fluid.inertia
            scale = 1 / ln.sqrt(1 + v[0] * v[0] + v[1] * v[1] + v[2] * v[2])
            for k in range(3):
                v[k] *= scale
                ln.store(momentum, (k, z, y, x), ln.convert(v[k] * _FIXED_POINT, np.int16))
            for k in range(3):
                here, back, ahead = differences(field[k], z, y, x)
                advected = _upwind(v[0], back[0], ahead[0]) + _upwind(v[1], back[1], ahead[1])
                ln.store(scratch, (NEXT_FIELD + k, z, y, x), here + v[k] + advected + _upwind(v[2], back[2], ahead[2]))


def _edges(
    field: ln.Array4[np.float32], z: int, y: int, x: int, width: int
) -> tuple[tuple[Triple, ...], tuple[Triple, ...]]:
    """The images of the backward and the forward edges at a voxel, each as [axis][component]."""
    _, xb, xf = differences(field[0], z, y, x)
    _, yb, yf = differences(field[1], z, y, x)
    _, zb, zf = differences(field[2], z, y, x)
    backward = ((xb[0] + 1, yb[0], zb[0]), (xb[1], yb[1] + 1, zb[1]), (xb[2], yb[2], zb[2] + 1))
    forward = ((xf[0] + 1, yf[0], zf[0]), (xf[1], yf[1] + 1, zf[1]), (xf[2], yf[2], zf[2] + 1))
    # On the border only the inner edge exists.
    column = ln.iota() + x
    x_back = _select_triple(column > 0, backward[0], forward[0])
    x_ahead = _select_triple(column < width - 1, forward[0], backward[0])
    y_back = backward[1] if y > 0 else forward[1]
    y_ahead = forward[1] if y < field.shape[2] - 1 else backward[1]
    z_back = backward[2] if z > 0 else forward[2]
    z_ahead = forward[2] if z < field.shape[1] - 1 else backward[2]
    return (x_back, y_back, z_back), (x_ahead, y_ahead, z_ahead)


def _select_triple(mask: Vector, a: Triple, b: Triple) -> Triple:
    return ln.select(mask, a[0], b[0]), ln.select(mask, a[1], b[1]), ln.select(mask, a[2], b[2])


def _determinants(back: Triple, ahead: Triple, b: Triple, c: Triple) -> tuple[Vector, Vector]:
    """The sum and the lesser of the determinants of (back, b, c) and (ahead, b, c)."""
    x = b[1] * c[2] - b[2] * c[1]
    y = b[2] * c[0] - b[0] * c[2]
    z = b[0] * c[1] - b[1] * c[0]
    one = back[0] * x + back[1] * y + back[2] * z
    other = ahead[0] * x + ahead[1] * y + ahead[2] * z
    return one + other, ln.minimum(one, other)


def corner_determinants(field: ln.Array4[np.float32], z: int, y: int, x: int, width: int) -> tuple[Vector, Vector]:
    """The determinant of I + grad u with each of the eight choices of one-sided differences: the mean and the least.

    The mean is the determinant with central differences. Columns from `width` on are padding.
    """
    back, ahead = _edges(field, z, y, x, width)
    x_back, y_back, z_back = back
    x_ahead, y_ahead, z_ahead = ahead
    sum_a, least_a = _determinants(x_back, x_ahead, y_back, z_back)
    sum_b, least_b = _determinants(x_back, x_ahead, y_back, z_ahead)
    sum_c, least_c = _determinants(x_back, x_ahead, y_ahead, z_back)
    sum_d, least_d = _determinants(x_back, x_ahead, y_ahead, z_ahead)
    least = ln.minimum(ln.minimum(least_a, least_b), ln.minimum(least_c, least_d))
    return (sum_a + sum_b + sum_c + sum_d) * 0.125, least


@ln.kernel(lanes=np.float32)
def jacobian(
    item: int, field: ln.Array4[np.float32], width: int, mean: ln.Array3[np.float32], least: ln.Array3[np.float32]
) -> None:
    """Both results of `corner_determinants`, at every voxel."""
    z, first, last = band_of(item, field.shape[2])
    for y in range(first, last):
        for x in range(0, field.shape[3], ln.count()):
            central, smallest = corner_determinants(field, z, y, x, width)
            ln.store(mean, (z, y, x), central)
            ln.store(least, (z, y, x), smallest)


@ln.kernel(lanes=np.float32)
def to_world(
    item: int,
    field: ln.Array4[np.float32],
    of_voxel: ln.Array2[np.float32],
    of_field: ln.Array2[np.float32],
    out: ln.Array4[np.float32],
) -> None:
    """out[:, z, y, x] = of_voxel @ (x, y, z, 1) + of_field @ field[:, z, y, x]. A field without components is zero."""
    z, first, last = band_of(item, out.shape[2])
    for k in range(len(out)):
        for y in range(first, last):
            start = of_voxel[k, 1] * np.float32(y) + of_voxel[k, 2] * np.float32(z) + of_voxel[k, 3]
            for x in range(0, out.shape[3], ln.count()):
                value = (ln.iota(np.float32) + np.float32(x)) * of_voxel[k, 0] + start
                for component in range(len(field)):
                    value += ln.load(field, (component, z, y, x)) * of_field[k, component]
                ln.store(out, (k, z, y, x), value)

"""Moves points by a displacement field u, forwards and backwards.

`places` is `[component, z, y, x]`: any points, in the voxels of the field's grid, which are overwritten. The field is
in the same units and is interpolated linearly. `width` is its number of columns without the padding.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import Triple, band_of
from biolanes.imaging.registration.kernels.warping import cell, is_inside, lerp
from biolanes.lanes import Vector

_MOST_STEPS = 80
_TOLERANCE = 1e-3  # voxels


def _sample(image: ln.Array3[np.float32], width: int, place: Triple) -> tuple[Vector, Triple]:
    """The trilinear value and its gradient. Beyond an edge the image repeats its last value."""
    planes, rows, stride = image.shape
    ix, wx = cell(place[0], width)
    iy, wy = cell(place[1], rows)
    iz, wz = cell(place[2], planes)
    index = (iz * rows + iy) * stride + ix
    row_step = stride * min(rows - 1, 1)
    near, near_dx, near_dy = _in_plane(image, index, row_step, wx, wy)
    far, far_dx, far_dy = _in_plane(image, index + rows * stride * min(planes - 1, 1), row_step, wx, wy)
    slopes = (
        _within(lerp(near_dx, far_dx, wz), place[0], width),
        _within(lerp(near_dy, far_dy, wz), place[1], rows),
        _within(far - near, place[2], planes),
    )
    return lerp(near, far, wz), slopes


def _in_plane(image: ln.Array3[np.float32], index: Vector, row_step: int, wx: Vector, wy: Vector) -> Triple:
    """The bilinear value, and its slopes along x and y."""
    a, b = ln.gather_rows(image, index, 2)
    c, d = ln.gather_rows(image, index + row_step, 2)
    upper = lerp(a, b, wx)
    lower = lerp(c, d, wx)
    return lerp(upper, lower, wy), lerp(b - a, d - c, wy), lower - upper


def _within(slope: Vector, position: Vector, size: int) -> Vector:
    return ln.select((position >= 0) & (position <= np.float32(size - 1)), slope, 0.0)


def _load(places: ln.Array4[np.float32], z: int, y: int, x: int) -> Triple:
    return ln.load(places, (0, z, y, x)), ln.load(places, (1, z, y, x)), ln.load(places, (2, z, y, x))


@ln.kernel(lanes=np.float32)
def displace(
    item: int, field: ln.Array4[np.float32], width: int, places: ln.Array4[np.float32], failed: ln.Array3[np.bool_]
) -> None:
    """p becomes p + u(p). A point outside the field stays where it is, as in ITK, and is marked as failed."""
    _, planes, rows, _ = field.shape
    z, first, last = band_of(item, places.shape[2])
    for y in range(first, last):
        for x in range(0, places.shape[3], ln.count()):
            p = _load(places, z, y, x)
            inside = is_inside(p[0], width) & is_inside(p[1], rows) & is_inside(p[2], planes)
            for k in range(3):
                ln.store(places, (k, z, y, x), p[k] + ln.select(inside, _sample(field[k], width, p)[0], 0.0))
            ln.store(failed, (z, y, x), ~inside)


def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _newton(field: ln.Array4[np.float32], width: int, p: Triple, q: Triple) -> tuple[Vector, Triple]:
    """|e|^2 for e = p + u(p) - q, and (I + grad u)^-1 e. Where the field is folded, the latter is e itself."""
    ux, a = _sample(field[0], width, p)
    uy, b = _sample(field[1], width, p)
    uz, c = _sample(field[2], width, p)
    ex = p[0] + ux - q[0]
    ey = p[1] + uy - q[1]
    ez = p[2] + uz - q[2]
    row_x = (a[0] + 1, a[1], a[2])
    row_y = (b[0], b[1] + 1, b[2])
    row_z = (c[0], c[1], c[2] + 1)
    of_x = _cross(row_y, row_z)
    of_y = _cross(row_z, row_x)
    of_z = _cross(row_x, row_y)
    determinant = row_x[0] * of_x[0] + row_x[1] * of_x[1] + row_x[2] * of_x[2]
    regular = determinant > 1e-3
    step = (
        ln.select(regular, (of_x[0] * ex + of_y[0] * ey + of_z[0] * ez) / determinant, ex),
        ln.select(regular, (of_x[1] * ex + of_y[1] * ey + of_z[1] * ez) / determinant, ey),
        ln.select(regular, (of_x[2] * ex + of_y[2] * ey + of_z[2] * ez) / determinant, ez),
    )
    return ex * ex + ey * ey + ez * ez, step


@ln.kernel(lanes=np.float32)
def undisplace(
    item: int, field: ln.Array4[np.float32], width: int, places: ln.Array4[np.float32], failed: ln.Array3[np.bool_]
) -> None:
    """q becomes the p for which p + u(p) = q, by Newton's method. It has failed if it misses by 0.05 voxel.

    A step that does not reduce the error is halved. The slope jumps between cells, so the error to beat also grows
    each time, which lets the search cross such a ridge.
    """
    z, first, last = band_of(item, places.shape[2])
    p = ln.registers(np.float32, 3)
    step = ln.registers(np.float32, 3)
    for y in range(first, last):
        for x in range(0, places.shape[3], ln.count()):
            q = _load(places, z, y, x)
            for k in range(3):
                p[k] = q[k]
                step[k] = ln.splat(0, np.float32)
            error = ln.splat(np.inf, np.float32)
            to_beat = error
            for _ in range(_MOST_STEPS):
                trial = (p[0] - step[0], p[1] - step[1], p[2] - step[2])
                trial_error, trial_step = _newton(field, width, trial, q)
                better = (trial_error < to_beat) & (error > _TOLERANCE**2)
                error = ln.select(better, trial_error, error)
                to_beat = ln.select(better, trial_error, to_beat * 1.2)
                for k in range(3):
                    p[k] = ln.select(better, trial[k], p[k])
                    step[k] = ln.select(better, trial_step[k], step[k] * 0.5)
                if ln.all_of(error <= _TOLERANCE**2):
                    break
            for k in range(3):
                ln.store(places, (k, z, y, x), p[k])
            ln.store(failed, (z, y, x), error > 0.05**2)

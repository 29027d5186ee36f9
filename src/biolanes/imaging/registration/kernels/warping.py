"""Samples an image at displaced and transformed positions."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import band_of
from biolanes.lanes import Vector


class Positions(NamedTuple):
    """Voxel p = (x, y, z) of the output lies at `matrix @ (p + field[:, z, y, x], 1)` in the source."""

    matrix: ln.Array2[np.float32]  # 3 x 4
    field: ln.Array4[np.float32]  # voxels; with no components, it is zero
    width: int  # of the source, which may have more columns as padding
    columns: int = 2**31 - 1  # of the output; `interpolate` takes any further ones to lie outside


def _position(positions: Positions, z: int, y: int, x: int) -> tuple[Vector, Vector, Vector]:
    """Where a vector of the output's voxels lies in the source, along x, y and z."""
    m = positions.matrix
    field = positions.field
    px = ln.iota(np.float32) + np.float32(x)
    py = ln.splat(np.float32(y), np.float32)
    pz = ln.splat(np.float32(z), np.float32)
    if len(field):
        px = px + ln.load(field, (0, z, y, x))
        py = py + ln.load(field, (1, z, y, x))
        pz = pz + ln.load(field, (2, z, y, x))
    return _row_times(m[0], px, py, pz), _row_times(m[1], px, py, pz), _row_times(m[2], px, py, pz)


def _row_times(row: ln.Array1[np.float32], x: Vector, y: Vector, z: Vector) -> Vector:
    return x * row[0] + y * row[1] + (z * row[2] + row[3])


def _clamped(position: Vector, size: int) -> Vector:
    return ln.minimum(ln.maximum(position, 0.0), np.float32(size - 1))


def is_inside(position: Vector, size: int) -> Vector:
    return (position >= -0.5) & (position < np.float32(size) - np.float32(0.5))


def cell(position: Vector, size: int) -> tuple[Vector, Vector]:
    """The first of the two voxels to interpolate between, and the weight of the second."""
    position = _clamped(position, size)
    first = ln.minimum(ln.floor(position), np.float32(max(size - 2, 0)))
    return ln.convert(first, np.int32), position - first


def lerp(first: Vector, second: Vector, weight: Vector) -> Vector:
    return ln.fma(second - first, weight, first)


def _bilinear(voxels: ln.Array1[np.float32], row_step: int, index: Vector, wx: Vector, wy: Vector) -> Vector:
    """The second row is reached by moving the array, so that all rows share one set of the lanes' addresses."""
    left, right = ln.gather_rows(voxels, index, 2)
    upper = lerp(left, right, wx)
    left, right = ln.gather_rows(voxels[row_step:], index, 2)
    return lerp(upper, lerp(left, right, wx), wy)


@ln.kernel(lanes=np.float32)
def interpolate(
    item: int,
    source: ln.Array3[np.float32],
    positions: Positions,
    out: ln.Array3[np.float32],
    inside: ln.Array3[np.bool_],
) -> None:
    """Trilinear samples and, unless `inside` is empty, whether each lies in one of the source's voxels.

    The source has at least two columns.
    """
    planes, rows, stride = source.shape
    voxels = ln.reshape(source, (-1,))
    row_step = stride * min(rows - 1, 1)
    plane_step = rows * stride * min(planes - 1, 1)
    z, first, last = band_of(item, out.shape[1])
    for y in range(first, last):
        for x in range(0, out.shape[2], ln.count()):
            px, py, pz = _position(positions, z, y, x)
            ix, wx = cell(px, positions.width)
            iy, wy = cell(py, rows)
            iz, wz = cell(pz, planes)
            index = (iz * rows + iy) * stride + ix
            value = _bilinear(voxels, row_step, index, wx, wy)
            if plane_step:
                value = lerp(value, _bilinear(voxels[plane_step:], row_step, index, wx, wy), wz)
            ln.store(out, (z, y, x), value)
            if len(inside):
                covered = is_inside(px, positions.width) & is_inside(py, rows) & is_inside(pz, planes)
                ln.store(inside, (z, y, x), covered & (ln.iota() + x < positions.columns))


@ln.kernel(lanes=np.float32)
def keep_masked(item: int, mask: ln.Array3[np.float32], inside: ln.Array3[np.bool_]) -> None:
    """inside &= mask > 0.5."""
    z, first, last = band_of(item, mask.shape[1])
    for y in range(first, last):
        for x in range(0, mask.shape[2], ln.count()):
            ln.store(inside, (z, y, x), ln.load(inside, (z, y, x)) & (ln.load(mask, (z, y, x)) > 0.5))


def _scalar_cell(line: ln.Array1[np.float32], index: int, size: int) -> tuple[int, int, np.float32]:
    """The two voxels around the position `line[0] * index + line[1]`, and the weight of the second."""
    position = min(max(line[0] * np.float32(index) + line[1], np.float32(0)), np.float32(size - 1))
    first = int(position)
    return first, min(first + 1, size - 1), position - np.float32(first)


@ln.kernel(lanes=np.float32)
def rescale(
    item: int,
    source: ln.Array3[np.float32],
    width: int,
    axes: ln.Array2[np.float32],
    gain: np.float32,
    out: ln.Array3[np.float32],
    line: ln.Work1[np.float32],
) -> None:
    """`gain` times trilinear samples on a parallel grid, whose voxel i along axis a lies at axes[a, 0] i + axes[a, 1].

    Whole rows are blended first, so it needs a quarter of the gathers of `interpolate`. `line` holds a row.
    """
    planes, rows, stride = source.shape
    z, first, last = band_of(item, out.shape[1])
    near, far, wz = _scalar_cell(axes[2], z, planes)
    for y in range(first, last):
        upper, lower, wy = _scalar_cell(axes[1], y, rows)
        for x in range(0, stride, ln.count()):
            in_near = lerp(ln.load(source, (near, upper, x)), ln.load(source, (near, lower, x)), wy)
            in_far = lerp(ln.load(source, (far, upper, x)), ln.load(source, (far, lower, x)), wy)
            ln.store(line, x, lerp(in_near, in_far, wz) * gain)
        ln.sync()
        for x in range(0, out.shape[2], ln.count()):
            ix, wx = cell((ln.iota(np.float32) + np.float32(x)) * axes[0, 0] + axes[0, 1], width)
            left, right = ln.gather_rows(line, ix, 2)
            ln.store(out, (z, y, x), lerp(left, right, wx))
        ln.sync()


def _spline_cell(position: Vector, size: int) -> tuple[Vector, tuple[Vector, Vector, Vector, Vector]]:
    """The first of the four coefficients around a position, and their weights in a cubic B-spline."""
    position = ln.minimum(ln.maximum(position, -0.5), np.float32(size) - np.float32(0.5))
    second = ln.floor(position)
    t = position - second
    s = 1 - t
    weights = (s * s * s * (1 / 6), (t * 0.5 - 1) * t * t + 2 / 3, (s * 0.5 - 1) * s * s + 2 / 3, t * t * t * (1 / 6))
    return ln.convert(second, np.int32) - 1, weights


@ln.kernel(lanes=np.float32)
def interpolate_cubic(
    item: int,
    coefficients: ln.Array3[np.float32],
    margins: ln.Array1[np.int32],
    positions: Positions,
    out: ln.Array3[np.float32],
    inside: ln.Array3[np.bool_],
) -> None:
    """Like `interpolate`, from a cubic B-spline. Its coefficients have `margins` along z, y and x, each at least 2."""
    _, height, stride = coefficients.shape
    planes = len(coefficients) - 2 * margins[0]
    rows = height - 2 * margins[1]
    z, first, last = band_of(item, out.shape[1])
    for y in range(first, last):
        for x in range(0, out.shape[2], ln.count()):
            px, py, pz = _position(positions, z, y, x)
            ix, wx = _spline_cell(px, positions.width)
            iy, wy = _spline_cell(py, rows)
            iz, wz = _spline_cell(pz, planes)
            corner = ((iz + margins[0]) * height + iy + margins[1]) * stride + ix + margins[2]
            value = ln.splat(0, np.float32)
            for k in range(4):
                for j in range(4):
                    a, b, c, d = ln.gather_rows(coefficients, corner + (k * height + j) * stride, 4)
                    value += (a * wx[0] + b * wx[1] + c * wx[2] + d * wx[3]) * (wy[j] * wz[k])
            ln.store(out, (z, y, x), value)
            ln.store(inside, (z, y, x), is_inside(px, positions.width) & is_inside(py, rows) & is_inside(pz, planes))


@ln.kernel(lanes=np.float32)
def locate(item: int, planes: int, rows: int, positions: Positions, out: ln.Array3[np.int32]) -> None:
    """The flat index of the source's nearest voxel, or -1 outside the source."""
    width = positions.width
    z, first, last = band_of(item, out.shape[1])
    for y in range(first, last):
        for x in range(0, out.shape[2], ln.count()):
            px, py, pz = _position(positions, z, y, x)
            index = (_nearest(pz, planes) * rows + _nearest(py, rows)) * width + _nearest(px, width)
            inside = is_inside(px, width) & is_inside(py, rows) & is_inside(pz, planes)
            ln.store(out, (z, y, x), ln.select(inside, index, -1))


def _nearest(position: Vector, size: int) -> Vector:
    return ln.convert(_clamped(position, size) + 0.5, np.int32)

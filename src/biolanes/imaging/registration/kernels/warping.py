"""Samples an image at displaced and transformed positions."""

from typing import Any, NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.registration.kernels.bands import band_of


class Positions(NamedTuple):
    """Voxel p = (x, y, z) of the output lies at `matrix @ (p + field[:, z, y, x], 1)` in the source."""

    matrix: ln.Array2[np.float32]  # 3 x 4
    field: ln.Array4[np.float32]  # voxels; with no components, it is zero
    width: int  # of the source, which may have more columns as padding


def _position(positions: Positions, z: int, y: int, x: int) -> tuple[Any, Any, Any]:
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


def _row_times(row: Any, x: Any, y: Any, z: Any) -> Any:
    return x * row[0] + y * row[1] + (z * row[2] + row[3])


def _clamped(position: Any, size: int) -> Any:
    return ln.minimum(ln.maximum(position, 0.0), np.float32(size - 1))


def _covered(position: Any, size: int) -> Any:
    return (position >= -0.5) & (position < np.float32(size) - np.float32(0.5))


def _cell(position: Any, size: int) -> tuple[Any, Any]:
    """The first of the two voxels to interpolate between, and the weight of the second."""
    position = _clamped(position, size)
    first = ln.minimum(ln.floor(position), np.float32(max(size - 2, 0)))
    return ln.convert(first, np.int32), position - first


def _between(first: Any, second: Any, weight: Any) -> Any:
    return ln.fma(second - first, weight, first)


def _along_row(source: Any, index: Any, weight: Any) -> Any:
    left, right = ln.gather_rows(source, index, 2)
    return _between(left, right, weight)


@ln.kernel(lanes=np.float32)
def interpolate(
    item: int,
    source: ln.Array3[np.float32],
    positions: Positions,
    out: ln.Array3[np.float32],
    inside: ln.Array3[np.bool_],
) -> None:
    """Trilinear samples, and whether each lies in one of the source's voxels. The source has at least two columns."""
    planes, rows, stride = source.shape
    down = stride * min(rows - 1, 1)
    deeper = rows * stride * min(planes - 1, 1)
    z, first, last = band_of(item, out.shape[1])
    for y in range(first, last):
        for x in range(0, out.shape[2], ln.count()):
            px, py, pz = _position(positions, z, y, x)
            ix, wx = _cell(px, positions.width)
            iy, wy = _cell(py, rows)
            iz, wz = _cell(pz, planes)
            index = (iz * rows + iy) * stride + ix
            value = _between(_along_row(source, index, wx), _along_row(source, index + down, wx), wy)
            if deeper:
                index += deeper
                far = _between(_along_row(source, index, wx), _along_row(source, index + down, wx), wy)
                value = _between(value, far, wz)
            ln.store(out, (z, y, x), value)
            ln.store(inside, (z, y, x), _covered(px, positions.width) & _covered(py, rows) & _covered(pz, planes))


@ln.kernel(lanes=np.float32)
def locate(item: int, planes: int, rows: int, positions: Positions, out: ln.Array3[np.int32]) -> None:
    """The flat index of the source's nearest voxel, or -1 outside the source."""
    width = positions.width
    z, first, last = band_of(item, out.shape[1])
    for y in range(first, last):
        for x in range(0, out.shape[2], ln.count()):
            px, py, pz = _position(positions, z, y, x)
            index = (_nearest(pz, planes) * rows + _nearest(py, rows)) * width + _nearest(px, width)
            ln.store(
                out, (z, y, x), ln.select(_covered(px, width) & _covered(py, rows) & _covered(pz, planes), index, -1)
            )


def _nearest(position: Any, size: int) -> Any:
    return ln.convert(_clamped(position, size) + 0.5, np.int32)

"""Binary morphology of masks with three axes. Masks are in Fortran order, as scans are; any other is copied."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.segmentation.kernels.morphology import (
    Counts,
    Run,
    Workspace,
    bounding_box,
    dilate,
    label,
    overlap,
    paint,
)

Mask = NDArray[np.bool_]


def blank(shape: tuple[int, ...]) -> Mask:
    return np.zeros(shape, bool, order="F")


def _planes(mask: Mask) -> Mask:
    return np.ascontiguousarray(mask.T)


def _dilate_value(mask: Mask, value: int) -> Mask:
    out = np.empty(mask.shape, bool, order="F")
    dilate(1, _planes(mask), value, out.T)
    return out


def dilated(mask: Mask, steps: int = 1) -> Mask:
    """Adds each voxel's six face neighbours to the mask, `steps` times."""
    for _ in range(steps):
        mask = _dilate_value(mask, 1)
    return mask


def eroded(mask: Mask) -> Mask:
    return _dilate_value(mask, 0)


def bounds(mask: Mask) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The first index of the mask along each axis, and the one after its last."""
    low = np.array(mask.shape, np.int64)
    high = np.zeros(3, np.int64)
    bounding_box(1, _planes(mask), low, high)
    return low, high


class Pieces:
    """The connected components of a mask or, if `value` is false, of its complement.

    Voxels are connected across faces and, with `corners`, across edges and corners too.
    """

    def __init__(self, mask: Mask, value: bool = True, corners: bool = False) -> None:
        self._shape = mask.shape
        rows = mask.shape[1] * mask.shape[2]
        runs = np.empty(rows * ((mask.shape[0] + 1) // 2), Run)
        counts = np.empty(1, Counts)
        label(1, _planes(mask), int(value), int(corners), runs, counts, Workspace.sized(rows))
        self._runs = runs[: counts["runs"].item()]
        self.count: int = counts["pieces"].item()

    def voxels_in(self, mask: Mask) -> NDArray[np.int64]:
        """For each piece, the number of its voxels that lie in the mask."""
        totals = np.zeros(self.count, np.int64)
        overlap(1, self._runs, _planes(mask), totals)
        return totals

    def mask(self, chosen: NDArray[np.bool_]) -> Mask:
        """The pieces for which `chosen` is true."""
        out = blank(self._shape)
        paint(1, self._runs, chosen, out.T)
        return out

    def of_voxels(self) -> NDArray[np.int64]:
        """The piece of each of their voxels, in Fortran order."""
        return np.repeat(self._runs["piece"], self._runs["stop"] - self._runs["start"])


def touching(mask: Mask, other: Mask) -> Mask:
    """The pieces of a mask that share a voxel with the other."""
    pieces = Pieces(mask)
    return pieces.mask(pieces.voxels_in(other) > 0)


def cavities(mask: Mask) -> Mask:
    """The holes that the mask encloses. For a single slice, they are the holes within its plane."""
    gaps = Pieces(mask, False)
    return gaps.mask(gaps.voxels_in(faces(mask.shape)) == 0)


def faces(shape: tuple[int, ...]) -> Mask:
    """The voxels on the outside of an image."""
    inner = blank(shape)
    inner[tuple(slice(1, -1) if size > 1 else slice(None) for size in shape)] = True
    return ~inner


def quantiles(values: NDArray[Any], where: Mask, *shares: float) -> list[float]:
    """The same as `numpy.quantile(values[where], shares)`, which takes many times as long."""
    ranked = values.T[where.T]
    ranked.sort()
    found = []
    for share in shares:
        below, fraction = divmod(share * (len(ranked) - 1), 1)
        low = ranked.item(int(below))
        high = ranked.item(int(below) + (fraction > 0))
        found.append(low + fraction * (high - low))
    return found

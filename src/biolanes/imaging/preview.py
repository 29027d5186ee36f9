"""A picture of a volume's middle slices."""

from typing import BinaryIO

import numpy as np

from biolanes.imaging.volume import Volume
from biolanes.report import plot

_THIN = 8  # a cut across fewer slices than this shows nothing


def write_preview(volume: Volume, stream: BinaryIO, unit: str) -> None:
    """A PNG of the middle slice across each axis, true to scale, with the lower axis to the right and the other up."""
    data = np.abs(volume.data) if volume.data.dtype.kind == "c" else volume.data
    data = np.atleast_3d(data)
    steps = (*volume.spacing, 1.0)[:3]
    across = [axis for axis in (2, 1, 0) if min(np.delete(data.shape, axis)) >= _THIN] or [int(np.argmin(data.shape))]
    planes = [data.take(data.shape[axis] // 2, axis) for axis in across]
    low, high = np.quantile(np.concatenate([plane.ravel() for plane in planes]), (0.005, 0.998))
    with plot(4.4 * len(planes) + 1, 4.6, ncols=len(planes), squeeze=False) as made:
        for axes, axis, plane in zip(made.axes[0], across, planes, strict=True):
            width, height = np.delete(steps, axis)
            shown = axes.imshow(plane.T, cmap="gray", vmin=low, vmax=high, origin="lower", aspect=height / width)
            right, up = np.delete(list("ijk"), axis)
            axes.set(title=f"{'ijk'[axis]} = {data.shape[axis] // 2}", xlabel=right, ylabel=up)
        made.figure.colorbar(shown, ax=made.axes[0], label=unit, shrink=0.8)
        made.figure.savefig(stream, format="png", dpi=150)

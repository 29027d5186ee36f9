"""The pyramids of two scans, paired level by level."""

from typing import Any, NamedTuple

import numpy as np

from biolanes.errors import InputError
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.registration.grids import NO_FIELD, Image, grid_of, image_of, pyramid
from biolanes.imaging.registration.metrics import normalise
from biolanes.imaging.registration.resampling import Mapping
from biolanes.imaging.volume import Floats, Volume

_JUDGED_VOXELS = 400_000
_JUDGED_FROM_THE_TOP = 3  # the fit is measured no finer than at the third level from the coarsest


class Level(NamedTuple):
    fixed: Image
    moving: Image


class Pyramids(NamedTuple):
    """Both scans with intensities from about 0 to 1, finest first."""

    fixed: list[Image]
    moving: list[Image]

    def levels(self) -> list[Level]:
        """Each level of the fixed scan, with the moving scan's level of the nearest voxel size."""
        # Of two levels that are about as near, the finer is preferred, since it loses no detail.
        return [
            Level(image, min(self.moving, key=lambda other: abs(np.log(1.15 * other.grid.step / image.grid.step))))
            for image in self.fixed
        ]

    def swapped(self) -> "Pyramids":
        return Pyramids(self.moving, self.fixed)


def pyramids_of(fixed: Volume, moving: Volume, metric: str, masks: tuple[Any, Any] = (None, None)) -> Pyramids:
    """The pyramids of two finite scans, each with its mask or None."""
    volumes = (fixed, moving)
    images = [image_of(volume)._replace(mask=_mask(mask, volume)) for volume, mask in zip(volumes, masks, strict=True)]
    normalise(images, metric)
    pyramids = Pyramids(pyramid(images[0]), pyramid(images[1]))
    for volume, levels in zip(volumes, pyramids, strict=True):
        if not levels[0].grid.axes[1:] or not (levels[-1].values.any() or levels[0].values.any()):
            raise InputError(f"{volume.name}: has nothing to register: it is one line of voxels, or they are all equal")
    return pyramids


def judged(levels: list[Level]) -> int:
    """The index of the level at which the fit is measured. It shows the anatomy, and little of the noise."""
    first = max(len(levels) - _JUDGED_FROM_THE_TOP, 0)
    small = (index for index in range(first, len(levels)) if levels[index].fixed.grid.voxels <= _JUDGED_VOXELS)
    return next(small, len(levels) - 1)


def _mask(source: Any, scan: Volume) -> Floats | None:
    """A mask, which may have a grid of its own, on the scan's. A bare array must have the scan's shape."""
    if source is None:
        return None
    if isinstance(source, np.ndarray):
        if source.shape != scan.shape:
            raise InputError(f"the mask of {scan.name} is an array, so it must have that scan's shape")
        source = Volume(source, scan.affine, name="the mask")
    volume = as_volume(source).measurable()
    grid = grid_of(scan)
    mask = Mapping(grid, grid.affine, NO_FIELD).labels(volume.with_data(np.abs(volume.data) > 0))
    if not mask[..., : grid.size[0]].any():
        raise InputError(f"{volume.name}: marks no voxel of {scan.name}")
    return mask.astype(np.float32)

"""Finds a box around the lesion at a point."""

from typing import Any, NamedTuple

import numpy as np

from biolanes.imaging.segmentation import contrast
from biolanes.imaging.segmentation.regions import Box, Region, checked_point, crop
from biolanes.imaging.volume import Volume, spacing_of

REACHES = (10.0, 20.0, 40.0, 80.0)  # millimetres from the point, tried in turn
_LEAST_VOXELS = 20  # fewer voxels than this may stand out by chance
_THIN = 8  # a lesion may well span all of so few slices
_RAYS = 300
_SAMPLES = 120


class Located(NamedTuple):
    """The box of a lesion, with its mask in that box if it clearly stands out. Otherwise the box is a guess."""

    box: Box
    lesion: contrast.Distinct | None = None
    stood_out: bool = True  # something did, though perhaps without clear bounds

    @property
    def cautions(self) -> tuple[str, ...]:
        guess = "the lesion at the point has no clear bounds, so its extent is a guess; give a box"
        return () if self.lesion else (guess,)


def locate(volume: Volume, point: Any, method: str, units: str = "voxels") -> Located:
    """Looks for a lesion that stands out, in ever larger regions. If there is none, the nearest edges give the box."""
    voxel = checked_point(volume, point, units)
    spacing = spacing_of(volume.affine)
    doubtful = None
    for reach in REACHES:
        box = voxel.grown(np.maximum(reach / spacing, 3), volume.shape)
        outer = box.grown(0.2 * box.size + 2, volume.shape)
        region = Region.of(crop(volume, outer))
        seed = voxel.within(outer)
        if found := contrast.distinct(region, box.within(outer), method, seed):
            tight = Box.around(found.mask)
            cut = ((tight.low == 0) | (tight.high == outer.size)) & (outer.size > _THIN)
            if np.count_nonzero(found.mask) >= _LEAST_VOXELS and cut.sum() < 2:
                placed = Box(tight.low + outer.low, tight.high + outer.low)
                if found.sure and not cut.any():
                    return Located(placed, None if doubtful else found._replace(mask=found.mask[tight.slices]))
                doubtful = doubtful or placed  # it may be too large for this reach, or run on into a neighbour
    if doubtful:
        return Located(doubtful)
    low, high = _within_edges(region, seed)
    return Located(Box(voxel.low + low, voxel.high + high).grown(0, volume.shape), stood_out=False)


def _within_edges(region: Region, seed: Box) -> tuple[np.ndarray, np.ndarray]:
    """The offsets in voxels from the point to the two corners of a box.

    Rays run from the point until the intensity differs from that around the point.
    """
    from scipy import ndimage

    values = region.smoothed(max(region.step, 1.0))
    flat = np.array(region.shape) == 1
    directions = np.random.default_rng(0).normal(size=(_RAYS, 3)) * ~flat
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    distances = np.linspace(0, 0.75 * REACHES[-1], _SAMPLES)
    steps = (directions / region.spacing).T
    rays = ndimage.map_coordinates(values, seed.low[:, None, None] + steps[..., None] * distances, order=1, cval=np.inf)
    near = rays[:, distances < 5]
    low, middle, high = np.quantile(near[np.isfinite(near)], (0.16, 0.5, 0.84))
    left = np.abs(rays - middle) > 3 * (high - low)
    left[:, -1] = True
    lengths = distances[left.argmax(axis=1)]
    # Rays that get far have leaked into a neighbour.
    ends = steps * np.clip(lengths, 2 * region.step, 1.3 * np.median(lengths) + region.step)
    first, last = np.rint(np.quantile(ends, (0.02, 0.98), axis=1)).astype(np.int64)
    return first, last

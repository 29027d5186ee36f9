"""The points with which a user corrects an outline."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from biolanes.errors import InputError
from biolanes.imaging.segmentation.morphology import Mask
from biolanes.imaging.segmentation.regions import Box, Region, as_list, checked_point
from biolanes.imaging.volume import Floats, Volume

REACH = 0.35  # the sigma of a point's influence, as a share of the lesion's radius
MARGIN = 3.0  # the log odds by which a point must end on its side


@dataclass(frozen=True)
class Hints:
    """Voxels that the lesion must include, and others that it must exclude."""

    include: tuple[tuple[int, ...], ...] = ()
    exclude: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def checked(cls, volume: Volume, include: Any, exclude: Any, units: str) -> "Hints":
        inside, outside = (
            tuple(tuple(checked_point(volume, point, units).low.tolist()) for point in as_list(side))
            for side in (include, exclude)
        )
        if both := set(inside) & set(outside):
            raise InputError(f"{volume.name}: the voxel {min(both)} is both included and excluded")
        return cls(inside, outside)

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def within(self, outer: Box) -> "Hints":
        """Those that lie in a box, counted from its corner."""
        sides = (
            tuple(tuple((voxel - outer.low).tolist()) for voxel in side if outer.holds(voxel))
            for side in (self.include, self.exclude)
        )
        return Hints(*sides)

    def widened(self, box: Box) -> Box:
        """The box, grown to hold every voxel that is included."""
        voxels = np.array([box.low, box.high - 1, *self.include])
        return Box(voxels.min(axis=0), voxels.max(axis=0) + 1)

    def are_met_by(self, mask: Mask) -> bool:
        return all(mask[voxel] for voxel in self.include) and not any(mask[voxel] for voxel in self.exclude)

    def pull(self, region: Region, box: Box) -> Floats:
        """On the region's grid: 1 at an included voxel, -1 at an excluded one, and 0 far from both."""
        return np.sum([sign * _bump(region, box, voxel) for voxel, sign in self._signed()], axis=0)

    def applied(self, odds: Floats, region: Region, box: Box, part: Box) -> Floats:
        """The log odds in a part of the region, bent as far as it takes to put each point on its side."""
        for voxel, sign in self._signed() * 2:  # the second pass mends what later points did to earlier ones
            if part.holds(voxel):
                lacking = max(MARGIN - sign * float(odds[tuple(voxel - part.low)]), 0)
                odds = odds + sign * lacking * _bump(region, box, voxel)[part.slices]
        return odds

    def enforced(self, mask: Mask) -> Mask:
        """The mask with every point on its side. A hole that is filled may have taken an excluded one back in."""
        for voxel, sign in self._signed():
            mask[voxel] = sign > 0
        return mask

    def _signed(self) -> list[tuple[tuple[int, ...], int]]:
        return [(voxel, 1) for voxel in self.include] + [(voxel, -1) for voxel in self.exclude]


def _bump(region: Region, box: Box, voxel: tuple[int, ...]) -> Floats:
    sigma = max(REACH * region.radius(box), region.step)
    axes = zip(region.shape, voxel, region.spacing, strict=True)
    x, y, z = np.ix_(
        *(np.exp(-0.5 * ((np.arange(size) - at) * step / sigma) ** 2, dtype=np.float32) for size, at, step in axes)
    )
    return x * y * z

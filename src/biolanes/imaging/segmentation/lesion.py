"""`segment`: a lesion's mask, from a box, a point or a rough mask."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.segmentation import contrast, points, shapes
from biolanes.imaging.segmentation.contours import checked_method
from biolanes.imaging.segmentation.morphology import Mask, dilated, quantiles
from biolanes.imaging.segmentation.regions import Box, Region, checked_box, crop
from biolanes.imaging.volume import Volume

MARGIN = 0.35  # the surroundings reach this share of a box's size beyond each of its sides
COMPACT = (0.27, 0.8)  # a lesion that fills a share of its box in this range is roughly an ellipsoid
OPEN_SHARE = 0.25
"""With more of its surface than this on no edge, a contour is said to leak."""


class Outline(NamedTuple):
    """How a mask came about. It is the `history` of what `segment` returns."""

    method: str
    distinct: bool  # the lesion stands out all round, so the image alone gave its shape
    converged: bool
    open_share: float  # the share of its surface beyond which the tissue looks like the lesion
    cautions: tuple[str, ...]

    def __str__(self) -> str:
        leader = "image" if self.distinct else "shape"
        return f"{self.method}, led by the {leader}" + ", unconverged" * (not self.converged)


def segment(
    volume: Any,
    box: Any = None,
    *,
    point: Any = None,
    mask: Any = None,
    method: str = "chan-vese",
    threads: int | None = None,
    device: Any = "auto",
) -> Volume:
    """Outline one lesion of a 2D or 3D image. Give one of `box`, `point` and `mask`.

    Args:
        volume: A `Volume`, a path or an array.
        box: (i0, j0, k0, i1, j1, k1), or four numbers in 2D: voxel indices, ends exclusive, close around the lesion.
        point: A voxel of the lesion. That is enough if the lesion stands out from all around it.
        mask: A rough outline, as `read_mask` takes it.
        method: "chan-vese" (two phases) or "geodesic" (which is also drawn to edges).

    Returns:
        A mask of 0 and 1 on the image's grid, whose `history` is an `Outline`. A likely leak gives an `InputWarning`.
    """
    volume = as_volume(volume).measurable()
    method = checked_method(method)
    if sum(start is not None for start in (box, point, mask)) != 1:
        raise InputError("a segmentation starts from one of a box, a point and a mask")
    rough = clear = None
    cautions: tuple[str, ...] = ()
    with flow.Runtime(threads, device):
        if mask is not None:
            from biolanes.imaging.formats.masks import read_mask

            rough = np.atleast_3d(read_mask(mask, volume).data)
            if not rough.any():
                raise InputError(f"{volume.name}: the mask to start from is empty")
            box = Box.around(rough)
        elif point is not None:
            located = points.locate(volume, point, method)
            box, clear = located
            cautions = located.cautions
        else:
            box = checked_box(volume, box)
        if clear and clear.converged:
            outer = box
            found = clear.mask
            history = Outline(method, True, True, 0.0, ())
        else:
            outer = surroundings(box, volume.shape)
            rough = None if rough is None else rough[outer.slices] > 0
            found, history = outline(Region.of(crop(volume, outer)), box.within(outer), method, rough)
    history = history._replace(cautions=cautions + history.cautions)
    for caution in history.cautions:
        warnings.warn(f"{volume.name}: {caution}", InputWarning, stacklevel=2)
    labels = np.zeros((*volume.shape, 1)[:3], np.uint8, order="F")
    labels[outer.slices] = found
    return Volume(
        labels.reshape(volume.shape, order="F"),
        volume.affine,
        name=volume.name,
        history=history,
        has_thickness=volume.has_thickness,
    )


def surroundings(box: Box, shape: tuple[int, ...]) -> Box:
    """The box with the margin of normal tissue that the lesion is compared with."""
    return box.grown(MARGIN * box.size + 3, shape)


def outline(region: Region, box: Box, method: str, rough: Mask | None = None) -> tuple[Mask, Outline]:
    """Segments the lesion in a box: by the image alone if it stands out, and otherwise with an expected shape."""
    clear = contrast.distinct(region, box, method)
    if clear and rough is not None and not (clear.mask & rough).any():
        clear = None
    if clear and (clear.sure or not COMPACT[0] < np.count_nonzero(clear.mask) / box.size.prod() < COMPACT[1]):
        mask = clear.mask
        converged = clear.converged
        by_image = True
    else:
        shape = shapes.ellipsoid(region, box) if rough is None else shapes.drawn(region, rough)
        mask, converged = shapes.guided(region, box, shape, method, clear is not None)
        by_image = False
    share = 0.0 if clear else _open_share(region, mask)
    cautions = []
    if share > OPEN_SHARE:
        cautions.append(
            f"the contour may leak: over {share:.0%} of its surface the tissue outside looks like the lesion, "
            "so the expected shape decided there. Check the mask"
        )
    if contrast.span(mask, box).mean() < 0.5:
        cautions.append("what was found spans less than half of its box; check that it is the whole lesion")
    if not converged:
        cautions.append("the contour did not converge")
    return mask, Outline(method, by_image, converged, share, tuple(cautions))


def _open_share(region: Region, mask: Mask) -> float:
    """The share of the voxels just outside the mask whose intensity is within the lesion's own range."""
    rim = dilated(mask)
    outside = dilated(rim) & ~rim
    if not outside.any():
        return 0.0
    low, high = quantiles(region.smooth, contrast.core_of(mask), 0.05, 0.95)
    values = region.smooth.T[outside.T]
    return float(np.mean((values >= low) & (values <= high)))

"""Outlines a lesion on a later scan's own grid, once the search has found its place and size there.

A fluid registration of the lesion's surroundings moves the earlier outline with the tissue. The parts of the outline
that no edge marks are therefore not guessed again, which would add noise to the change in size.

Where the lesion has contrast, the differences that the registration leaves (tissue that has become lesion, or has
ceased to be) then move the contour. A homogeneous lesion that stands out on all sides is segmented again, in the box of
the tracked outline.
"""

from typing import NamedTuple

import numpy as np

from biolanes.imaging.assessment.following import search
from biolanes.imaging.filters import gaussian
from biolanes.imaging.registration import fluid, stages
from biolanes.imaging.registration.grids import NO_FIELD, Matrix, from_grid, grid_of, image_of
from biolanes.imaging.registration.result import Registration, Stage
from biolanes.imaging.segmentation import contrast
from biolanes.imaging.segmentation.contours import Contour
from biolanes.imaging.segmentation.lesion import surroundings
from biolanes.imaging.segmentation.morphology import Mask, blank, cavities, dilated, touching
from biolanes.imaging.segmentation.regions import LIGHT_BLUR, Box, Region, crop
from biolanes.imaging.volume import Floats, Volume

LEAST_VOXELS = 400  # a smaller lesion is mostly rim, so its outline changes with the scan's blur
SMOOTHING = 0.55  # voxels
FADED_CONTRAST = 0.35  # with less than this of its contrast left, a lesion's tissue counts as normal
SIGNIFICANT_CHANGE = (0.35, 0.6)  # shares of the contrast at which a difference begins to count, and counts fully


class Tracked(NamedTuple):
    mask: Mask
    earlier: Floats  # the earlier scan, registered
    correlation: float  # of the registered scan with the later one, in and around the lesion
    converged: bool
    by_image: bool = False  # whether the lesion had the contrast to correct the carried outline
    anew: bool = False  # whether it stood out so well that it was segmented again


def resampled(earlier: Volume, later: Volume, transform: Matrix) -> Floats:
    """An earlier image on a later one's grid, with three axes, and NaN where it has no values."""
    source = image_of(earlier)
    grid = grid_of(later)
    values, inside = source.resampled(grid, grid.matrix_to(source.grid, np.linalg.inv(transform)))
    return np.asfortranarray(np.atleast_3d(from_grid(later, np.where(inside, values, np.float32(np.nan)))))


def carried(mask: Volume, later: Volume, transform: Matrix) -> Mask:
    """An earlier mask on a later scan's grid, with the volume that the transform gives it."""
    share = np.nan_to_num(resampled(mask, later, transform))
    moved = _threshold_by_volume(share, share > 0)
    return moved if moved.any() else share >= (share.max() or 1)


def match(earlier: Volume, later: Volume, transform: Matrix) -> Registration:
    """Registers the earlier surroundings to the later ones. `transform` maps the earlier scan to the later.

    It uses the scans' own voxels, smoothed alike, because denoising depends on each scan's noise and would shift edges.
    """
    back = np.linalg.inv(transform)
    earlier, later = (scan.with_data(gaussian(scan.data.T, SMOOTHING).T) for scan in (earlier, later))
    if all(np.ptp(scan.data) for scan in (earlier, later)):
        return stages.run_stages(later, earlier, "fluid", "ncc", back, fluid.AROUND_A_LESION)
    return Registration(later, earlier, back, NO_FIELD, "ncc", (Stage("given", min(later.spacing), 0, True),))


def track(earlier: Volume, mask: Mask, later: Volume, found: Registration, method: str) -> Tracked:
    """Moves the lesion's mask to the later scan, and corrects it by what that scan shows.

    `earlier` and `later` are the restored surroundings, and `mask` is the lesion in the first.
    """
    region = Region.of(later)
    share, before = (np.atleast_3d(found.apply(image, np.nan).data) for image in (mask.reshape(earlier.shape), earlier))
    known = np.isfinite(before)
    share = np.nan_to_num(share)
    before = np.where(known, before, region.values)
    tracked = _threshold_by_volume(share, np.ones(share.shape, bool))
    if not tracked.any():
        tracked = share >= (share.max() or 1)
    near = dilated(tracked, 3) & known
    correlation = search.correlation(before, region.values, near)
    change = _residual_change(region, before, tracked, known) if tracked.any() else None
    if change is None:
        return Tracked(tracked, before, correlation, found.converged)
    corrected = np.clip(share + change, 0, 1)
    contour = Contour(region, tracked, method)
    lesion = touching(contour.solve(2 * corrected - 1, 0.1 * region.step), tracked)
    necrotic = cavities(lesion) & tracked
    outline = _threshold_by_volume(np.where(necrotic, 1, corrected), dilated(lesion | necrotic))
    converged = found.converged and contour.converged
    if outline.any() and _is_reproducible(earlier, mask, method):
        anew = _segment_again(later, outline, method)
        if (anew & outline).any():
            return Tracked(anew, before, correlation, converged, True, True)
    return Tracked(outline, before, correlation, converged, True)


def _segment_again(patch: Volume, rough: Mask, method: str) -> Mask:
    """What stands out in the box of a rough mask, if anything does."""
    box = Box.around(rough)
    mask = blank(rough.shape)
    outer = surroundings(box, rough.shape)
    if found := contrast.distinct(Region.of(crop(patch, outer)), box.within(outer), method):
        mask[outer.slices] = found[0]
    return mask


def _is_reproducible(patch: Volume, mask: Mask, method: str) -> bool:
    """Whether segmenting the image gives this mask again. If so, that is more accurate than tracking it."""
    if mask.sum() < LEAST_VOXELS or not contrast.is_homogeneous(Region.of(patch), mask):
        return False
    return bool(np.count_nonzero(_segment_again(patch, mask, method) ^ mask) < 0.03 * mask.sum())


def _threshold_by_volume(share: Floats, where: Mask) -> Mask:
    """The voxels with the largest shares, as many as the shares add up to. Cutting at 0.5 would shrink thin parts."""
    candidates = np.flatnonzero(where & (share > 0))
    shares = share.ravel()[candidates]
    mask = np.zeros(share.shape, bool)
    mask.flat[candidates[np.argsort(-shares, kind="stable")[: round(float(shares.sum(dtype=np.float64)))]]] = True
    return mask


def _residual_change(region: Region, before: Floats, tracked: Mask, known: Mask) -> Floats | None:
    """The change in each voxel's share of lesion, from -1 to 1; or None if the lesion has too little contrast."""
    old = region.smoothed(LIGHT_BLUR * region.step, before)
    new = region.smooth
    band = contrast.band_of(tracked)
    if not band.any():
        return None
    sign = 1 if np.median(old[tracked]) > np.median(old[band]) else -1
    old = sign * old
    new = sign * new
    was = contrast.phases_of(old, tracked, band)
    far = known & ~dilated(tracked, 2)
    if was.contrast <= contrast.CLARITY * was.spread or not far.any():
        return None
    # Scanners' units differ between visits, and a lesion's own intensity may change while its size does not.
    gain = 1.0 if np.quantile(before[far], 0.1) < 0 else _intensity_gain(old[far], new[far])
    base = np.median(new[far]) + gain * (was.outside - np.median(old[far]))
    expected = gain * was.contrast
    now = float(np.median(new[contrast.core_of(tracked)])) - base
    scale = now if now > FADED_CONTRAST * expected else expected
    difference = np.clip((new - base) / scale, 0, 1) - np.clip((old - was.outside) / was.contrast, 0, 1)
    return difference * np.interp(np.abs(difference), SIGNIFICANT_CHANGE, (0, 1)).astype(np.float32)


def _intensity_gain(old: Floats, new: Floats) -> float:
    """The ratio of two images' units. Those with negative values, such as CT, have fixed units and need none."""
    means = float(old.mean()), float(new.mean())
    return means[1] / means[0] if means[0] * means[1] > 0 else 1.0

"""Looks in a later scan for anything as bright, or as dark, as a lesion that stood out.

This is the evidence for a complete response, and it finds the fragments that the search for one whole lesion misses.
"""

from typing import NamedTuple

import numpy as np

from biolanes.imaging.segmentation.contrast import band_of, core_of
from biolanes.imaging.segmentation.morphology import Mask, Pieces, cavities, dilated, faces, quantiles, touching
from biolanes.imaging.segmentation.regions import Region
from biolanes.imaging.volume import Floats

LEAST_CONTRAST = 2.0  # in standard deviations of the surroundings; a fainter lesion is never said to be gone
RARE = 4.0  # normal tissue is within this many of them
LESION_LIKE = (0.2, 0.75)  # the shares of the contrast between which `RARE` sets the threshold
FAINTEST = (0.07, 0.25)  # likewise for the mean of the whole place, which must be far nearer to normal
NEIGHBOUR = 0.6  # the share from which tissue beside the lesion was a thing of its own, and not the lesion's glow
LEAST_NEW_MM3 = 30.0  # a smaller spot away from the lesion's place is not taken for the lesion
SHEET_BLUR_MM = 2.5
SHEET = 0.6  # a sheet or a vessel keeps less of its height under that blur than a lump does
APART = 6  # voxels; a lesion is isolated if nothing like it lies this near


class Remains(NamedTuple):
    """What a later scan shows in and near the lesion's old place."""

    in_place: Mask  # the tissue there that is not normal
    lesion_like: Mask  # that of it which has most of the lesion's contrast
    elsewhere: bool  # whether lesion-like tissue has appeared nearby
    normal: bool  # whether the place as a whole looks like its surroundings
    pieces: Mask | None  # the outline of what is left, if the lesion was isolated and what is left still is


def remains(before: Region, after: Region, site: Mask, known: Mask) -> Remains | None:
    """Compares two scans on one grid and in the same units. It is None if the lesion did not stand out.

    `site` is the lesion in the earlier scan, and `known` says where that scan has values.
    """
    band = band_of(site) & known
    if not (site.any() and band.any()):
        return None
    was, old_deviation = _level(before, band)
    outside, deviation = _level(after, band)
    low, middle, high = quantiles(before.smooth, core_of(site), 0.25, 0.5, 0.75)
    contrast = (high if middle > was else low) - was
    noise = quantiles(np.abs(after.values - after.smooth), band, 0.5)[0] / 2
    if abs(middle - was) <= LEAST_CONTRAST * old_deviation or abs(contrast) <= RARE * max(deviation, noise):
        return None
    # On this scale the surroundings are 0 and the lesion is 1.
    old = (before.smooth - np.float32(was)) / np.float32(contrast) * known
    new = (after.smooth - np.float32(outside)) / np.float32(contrast)
    threshold = np.clip(RARE * max(deviation, noise) / abs(contrast), *LESION_LIKE)
    lookalikes = (old > threshold) & ~dilated(site)
    neighbours = lookalikes & (old > NEIGHBOUR)
    alike = new > threshold
    in_place = _without_sheets(after, alike & site, alike, neighbours)
    # A neighbour may run on beyond the earlier scan's edge.
    appeared = alike & ~site & ~dilated(lookalikes, 2) & ~touching(alike & ~known, dilated(neighbours, 2))
    pieces = Pieces(appeared)
    large = pieces.voxels_in(appeared) >= max(LEAST_NEW_MM3 / after.spacing.prod(), 4)
    elsewhere = bool((large & (pieces.voxels_in(new > LESION_LIKE[1]) > 0)).any())
    # A lesion that has faded, or turned from bright to dark, has not gone.
    normal = abs(quantiles(new, core_of(site), 0.5)[0]) < np.clip(1.5 * deviation / abs(contrast), *FAINTEST)
    return Remains(
        in_place, in_place & (new > LESION_LIKE[1]), elsewhere, bool(normal), _isolated_pieces(old, new, site, in_place)
    )


def _level(region: Region, where: Mask) -> tuple[float, float]:
    """The median, and a standard deviation that outliers don't affect."""
    low, middle, high = quantiles(region.smooth, where, 0.25, 0.5, 0.75)
    return middle, (high - low) / 1.35


def _without_sheets(region: Region, found: Mask, alike: Mask, neighbours: Mask) -> Mask:
    """Drops the pieces that only continue a thin neighbour, such as a membrane, through the lesion's place."""
    if not found.any():
        return found
    pieces = Pieces(found)
    continued = pieces.voxels_in(dilated(neighbours, 2) & touching(alike, neighbours)) > 0
    if not continued.any():
        return found
    bulk = region.smoothed(SHEET_BLUR_MM, alike)
    thickest = min(quantiles(bulk, neighbours & dilated(found, 4), 1)[0] + 0.05, SHEET)
    return pieces.mask(~continued | (pieces.voxels_in(bulk > thickest) > 0))


def _isolated_pieces(old: Floats, new: Floats, site: Mask, in_place: Mask) -> Mask | None:
    """What passes half of the contrast at the lesion's place, if that rule outlined the lesion and nothing else."""
    was = old > 0.5
    wrong = (was & dilated(site, APART) & ~dilated(site)) | (core_of(site) & ~(was | cavities(was)))
    if np.count_nonzero(wrong) > 0.02 * np.count_nonzero(site):
        return None
    now = touching(new > 0.5, in_place & (new > LESION_LIKE[1]))
    return None if (now & faces(now.shape)).any() else now | cavities(now)

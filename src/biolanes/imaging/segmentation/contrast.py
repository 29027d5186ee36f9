"""Segments a lesion of any shape that is brighter or darker than all around it, and that its box contains."""

from typing import NamedTuple

import numpy as np

from biolanes.imaging.segmentation.contours import Contour
from biolanes.imaging.segmentation.morphology import Mask, Pieces, blank, cavities, dilated, eroded, quantiles, touching
from biolanes.imaging.segmentation.regions import Box, Region
from biolanes.imaging.volume import Floats

THRESHOLDS = (0.15, 0.3, 0.45, 0.6, 0.8)
"""Thresholds to try, from the surroundings' intensity to the box's extreme."""
BOX_SLACK = 0.1  # the share of its size by which a box may be off
CONTAINED = 0.85  # the least share of a piece that must lie in the box
CLARITY = 3.5  # the least contrast, over the distance from the surroundings' median to their 90th percentile
LEAST_TRIAL_CLARITY = 2.4  # a piece that is less clear does not become clear at a nearby threshold
PLAIN = 0.5  # the widest range of a plain background, as a share of the contrast
FILLED = 0.35  # a bright lesion that fills more of its box than this leaves no room for a dark one
# Over each of these ranges, the box goes from having no influence on the outline to having its full influence.
HETEROGENEITY_RANGE = (0.15, 0.22)  # the lesion's own spread, over its contrast
FRINGE_RANGE_MM = (0.7, 1.0)  # the distance in which its edge fades from half of the contrast to a quarter


class Phases(NamedTuple):
    """A mask, with the intensities inside it and just around it, signed so that the lesion is the brighter."""

    mask: Mask
    band: Mask
    inside: float
    outside: float
    spread: float  # from the median outside to the 90th percentile
    heterogeneity: float  # from the median inside to the nearer of the 10th and the 90th

    @property
    def contrast(self) -> float:
        return self.inside - self.outside


class Distinct(NamedTuple):
    """A lesion that stands out from its surroundings."""

    mask: Mask
    converged: bool
    sure: bool  # it neither fades out nor runs on into a neighbour, such as a vessel


def distinct(region: Region, box: Box, method: str, seed: Box | None = None) -> Distinct | None:
    """The lesion, or None if nothing stands out. It must hold `seed`, if that is given."""
    inner = box.mask(region.shape)
    allowed = box.grown(BOX_SLACK * box.size, region.shape).mask(region.shape)
    (base,) = quantiles(region.smooth, inner if inner.all() else ~inner, 0.5)
    rare = 0 if seed else min(box.size.prod() // 500, 8) / max(box.size.prod() - 1, 1)  # a few voxels may be outliers
    extremes = quantiles(region.smooth, seed.mask(region.shape) if seed else inner, 1 - rare, rare)
    found = []
    for sign, peak in zip((1, -1), extremes, strict=True):
        bright = region if sign > 0 else region.negative()
        if phases := _try_thresholds(bright.smooth, sign * base, sign * peak, box, allowed, seed):
            found.append((phases, bright))
            if np.count_nonzero(phases.mask) > FILLED * box.size.prod():
                break
    if not found:
        return None
    phases, bright = max(found, key=lambda pair: np.count_nonzero(pair[0].mask) * pair[0].contrast)
    box_weight = _box_weight(bright, phases)
    mask, converged = _outline(bright, phases, box, allowed, box_weight, method)
    beyond = dilated(phases.mask) & ~allowed & (bright.smooth > (phases.inside + phases.outside) / 2)
    return Distinct(mask, converged, box_weight < 0.5 and not beyond.any()) if mask.any() else None


def explains_the_box(region: Region, box: Box, mask: Mask) -> bool:
    """Whether the rest of the box is plain background, like that beyond it.

    Otherwise what stands out may be a bone or some fat, in or beside a fainter lesion that the box was drawn for.
    """
    clear = ~(dilated(mask, 3) | cavities(mask))
    radii = box.radii(region.shape)
    rest = clear & (radii < 0.9)
    beyond = clear & (radii > 1.15)
    if not beyond.any():
        return True
    low, first, middle, third, high = quantiles(region.smooth, beyond, 0.1, 0.25, 0.5, 0.75, 0.9)
    contrast = abs(quantiles(region.smooth, core_of(mask), 0.5)[0] - middle)
    if high - low > PLAIN * contrast:
        return False
    if np.count_nonzero(rest) < 0.2 * np.count_nonzero(mask):
        return True
    return abs(quantiles(region.smooth, rest, 0.5)[0] - middle) <= max(third - first, contrast / 100)


def is_homogeneous(region: Region, mask: Mask) -> bool:
    """Whether the lesion has one intensity, well apart from that around it."""
    if not (band := band_of(mask)).any():
        return False
    phases = phases_of(region.smooth, mask, band)
    return phases.heterogeneity < HETEROGENEITY_RANGE[0] * abs(phases.contrast)


def _try_thresholds(
    values: Floats, base: float, peak: float, box: Box, allowed: Mask, seed: Box | None
) -> Phases | None:
    """The largest candidate that stands out clearly, if there is one."""
    for level in THRESHOLDS if peak > base else ():
        phases = _iterate_threshold(values, base + level * (peak - base), box, allowed, seed)
        if phases and phases.contrast > CLARITY * phases.spread and (seed or _is_whole(values, phases, box)):
            return phases
    return None


def _iterate_threshold(values: Floats, threshold: float, box: Box, allowed: Mask, seed: Box | None) -> Phases | None:
    """Moves the threshold to halfway between the two phases, for as long as the lesion stays contained."""
    phases = None
    before = 0
    for _ in range(4):
        mask = _contained_pieces(values > threshold, box, allowed, seed)
        size = int(np.count_nonzero(mask))
        if not size or abs(size - before) <= size // 100 or not (band := band_of(mask)).any():
            break
        phases = phases_of(values, mask, band)
        before = size
        if phases.contrast < LEAST_TRIAL_CLARITY * phases.spread:
            break
        threshold = (phases.inside + phases.outside) / 2
    return phases


def phases_of(values: Floats, mask: Mask, band: Mask) -> Phases:
    outside, upper = quantiles(values, band, 0.5, 0.9)
    low, inside, high = quantiles(values, core_of(mask), 0.1, 0.5, 0.9)
    return Phases(mask, band, inside, outside, upper - outside, min(inside - low, high - inside))


def core_of(mask: Mask) -> Mask:
    """The mask without its rim of partial-volume voxels, unless little else is left."""
    core = eroded(mask)
    return core if 10 * np.count_nonzero(core) > np.count_nonzero(mask) else mask


def band_of(mask: Mask) -> Mask:
    """The band of voxels around the mask, beyond its rim of partial-volume voxels."""
    rim = dilated(mask)
    return dilated(rim, 2) & ~(rim | cavities(mask))


def _contained_pieces(above: Mask, box: Box, allowed: Mask, seed: Box | None) -> Mask:
    """The largest piece that keeps to the box; and other sizeable ones, if it does not span the box alone."""
    pieces = Pieces(above)
    sizes = pieces.voxels_in(above)
    sizes[pieces.voxels_in(allowed) < CONTAINED * sizes] = 0
    candidates = sizes * pieces.voxels_in(seed.mask(above.shape)) if seed else sizes
    if not candidates.any():
        return blank(above.shape)
    main = candidates.argmax()
    mask = pieces.mask(np.arange(pieces.count) == main)
    sizeable = sizes > 0.1 * sizes[main]
    if not seed and sizeable.sum() > 1 and span(mask, box).min() < 1 - 3 * BOX_SLACK:
        mask = pieces.mask(sizeable)
    return mask & allowed


def span(mask: Mask, box: Box) -> np.ndarray:
    """The mask's extent over the box's, along each axis of the image."""
    return (Box.around(mask).size / box.size)[np.array(mask.shape) > (mask.size > 1)]


def _is_whole(values: Floats, phases: Phases, box: Box) -> bool:
    """Whether this is the lesion that the box is for, and not a spot within a fainter one, or in noise."""
    if phases.mask[np.ix_(*[(0, -1)] * 3)].mean() > 0.5:
        return False  # it holds the region's corners, so it is the background
    tight = Box.around(phases.mask)
    if (np.abs(tight.low + tight.high - box.low - box.high) > 0.5 * box.size + 1).any():
        return False  # a neighbour in a corner of the box
    if span(phases.mask, box).mean() > 0.65 and np.count_nonzero(phases.mask) > 0.02 * box.size.prod():
        return True
    rim = box.size // 6
    rest = Box(box.low + rim, box.high - rim).mask(values.shape) & ~dilated(phases.mask, 2)
    around = ~box.mask(values.shape)
    low, middle, high = quantiles(values, around if around.any() else ~around, 0.16, 0.5, 0.84)
    offset = abs(quantiles(values, rest, 0.5)[0] - middle) if rest.any() else 0
    return bool(phases.contrast > 2 * CLARITY * phases.spread and offset < max((high - low) / 2, phases.contrast / 200))


def _outline(
    region: Region, phases: Phases, box: Box, allowed: Mask, box_weight: float, method: str
) -> tuple[Mask, bool]:
    """Fits a contour to the unsmoothed image, halfway between the lesion and the tissue beside each part of it."""
    # This box holds the band, and every voxel that may change sides.
    near = Box.around(phases.mask).grown(5 if box_weight else 3, region.shape)
    part = region.part(near)
    start = np.asfortranarray(phases.mask[near.slices])
    band = np.asfortranarray(phases.band[near.slices])
    values = part.values
    reach = 2 * float(region.spacing[region.axes].max())
    outside = (part.smoothed(reach, values * band) + 1e-3 * phases.outside) / (part.smoothed(reach, band) + 1e-3)
    inside = float(values.T[start.T].mean())
    half = np.maximum(inside - outside, phases.contrast / 4) / 2
    evidence = np.clip((values - inside) / half + 1, -2, 2)
    if box_weight:
        evidence += box_weight * (_heterogeneous_evidence(region, phases, box)[near.slices] - evidence)
    np.copyto(evidence, -2, where=~(dilated(start, 4 if box_weight else 2) & allowed[near.slices]))
    noise = quantiles(np.abs(values - part.smoothed(region.step)), band, 0.5)[0] / (phases.contrast / 2)
    contour = Contour(part, start, method)
    mask = blank(region.shape)
    mask[near.slices] = touching(contour.solve(evidence, region.step * min(max(noise, 0.03), 0.5)), start)
    # A necrotic core belongs to the lesion. A hollow that is just like the surroundings does not.
    hollow = cavities(mask)
    if hollow.any():
        depth = hollow & ~dilated(mask, 2)
        level = quantiles(region.values, depth, 0.5)[0] if depth.any() else np.inf
        if abs(level - phases.outside) > max(phases.contrast / 5, phases.spread):
            mask |= hollow
    return mask, contour.converged


def _box_weight(region: Region, phases: Phases) -> float:
    """How much the box guides the outline.

    It is 0 for a lesion that is homogeneous or has a sharp edge, and rises to 1 for one that is heterogeneous and fades
    out.
    """
    if not (heterogeneous := float(np.interp(phases.heterogeneity / phases.contrast, HETEROGENEITY_RANGE, (0, 1)))):
        return 0.0
    above = region.smooth > phases.outside + phases.contrast / 4
    fringe = above & dilated(phases.mask, 4) & ~phases.mask
    faces = [np.count_nonzero(np.diff(phases.mask, axis=axis)) / region.spacing[axis] for axis in region.axes]
    thickness = np.count_nonzero(fringe) / max(sum(faces), 1e-9)
    return heterogeneous * float(np.interp(thickness, FRINGE_RANGE_MM, (0, 1)))


def _heterogeneous_evidence(region: Region, phases: Phases, box: Box) -> Floats:
    """The evidence for a lesion that has no single intensity.

    Its dim parts count too, and they count more the deeper they lie in the box.
    """
    share = np.clip((region.values - phases.outside) / phases.contrast, 0, 0.7)
    share[cavities(phases.mask)] = 0.7
    depth = np.clip(1.6 * (0.97 - box.radii(region.shape)), -0.3, 0.16) - 0.13 * ~box.mask(share.shape)
    return (region.smoothed(0.05 * region.radius(box), share) + depth) / 0.27 - 1

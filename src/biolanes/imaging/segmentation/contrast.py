"""A lesion that stands out from all around it, whatever its shape: brighter or darker, and contained by its box."""

from typing import NamedTuple

import numpy as np

from biolanes.imaging.segmentation.contours import Contour
from biolanes.imaging.segmentation.regions import Box, Mask, Region, cavities, dilated, eroded, pieces
from biolanes.imaging.segmentation.shapes import SURFACE, ellipsoid
from biolanes.imaging.volume import Floats

LEVELS = (0.15, 0.3, 0.45, 0.6, 0.8)
"""Thresholds to try, from the surroundings' intensity to the box's extreme."""
SLACK = 0.1  # of its size, by which a box may be off
CONTAINED = 0.85  # the least share of a piece that must lie in the box
CLARITY = 3.5  # the least contrast, over the distance from the surroundings' median to their 90th percentile
UNEVEN = (0.15, 0.22)  # from where, and up to where, the lesion's own spread over its contrast gives the box a say
FRINGE = (0.7, 1.0)  # the same for the millimetres in which its edge fades from a half to a quarter


class Phases(NamedTuple):
    """A mask, with the intensities inside it and just around it, signed so that the lesion is the brighter."""

    mask: Mask
    inside: float
    outside: float
    spread: float  # from the median outside to the 90th percentile
    unevenness: float  # from the median inside to the nearer of the 10th and the 90th

    @property
    def contrast(self) -> float:
        return self.inside - self.outside


class Distinct(NamedTuple):
    mask: Mask
    converged: bool
    sure: bool  # it neither fades out nor runs on into a neighbour, such as a vessel


def distinct(region: Region, box: Box, method: str, seed: Box | None = None) -> Distinct | None:
    """The lesion, or None if nothing stands out. It must hold `seed`, if that is given."""
    shape, smooth = region.values.shape, region.smoothed(0.6 * region.step)
    allowed = box.grown(SLACK * box.size, shape).mask(shape)
    found = [(_search(sign * smooth, box, allowed, seed), sign) for sign in (1, -1)]
    clear = [(phases, sign) for phases, sign in found if phases is not None]
    if not clear:
        return None
    phases, sign = max(clear, key=lambda pair: pair[0].mask.sum() * pair[0].contrast)
    bright = Region(sign * region.values, region.spacing)
    doubt = _doubt(bright, phases)
    mask, converged = _outline(bright, phases, box, allowed, doubt, method)
    beyond = dilated(phases.mask) & ~allowed & (sign * smooth > (phases.inside + phases.outside) / 2)
    return Distinct(mask, converged, doubt < 0.5 and not beyond.any()) if mask.any() else None


def is_even(region: Region, mask: Mask) -> bool:
    """Whether the lesion has one intensity, well apart from that around it."""
    if not (band := band_of(mask)).any():
        return False
    phases = phases_of(region.smoothed(0.6 * region.step), mask, band)
    return phases.unevenness < UNEVEN[0] * abs(phases.contrast)


def _search(values: Floats, box: Box, allowed: Mask, seed: Box | None) -> Phases | None:
    """The largest clear candidate."""
    inner = values[box.slices].ravel()
    around = ~box.mask(values.shape)
    base = float(np.median(values[around] if around.any() else values))
    peak = float(values[seed.slices].max() if seed else np.sort(inner)[-1 - min(len(inner) // 500, 8)])
    for level in LEVELS if peak > base else ():
        phases = _settle(values, base + level * (peak - base), box, allowed, seed)
        if phases and phases.contrast > CLARITY * phases.spread and (seed or _is_whole(values, phases, box)):
            return phases
    return None


def _settle(values: Floats, threshold: float, box: Box, allowed: Mask, seed: Box | None) -> Phases | None:
    """Moves the threshold to halfway between the two phases, for as long as the lesion stays contained."""
    phases = None
    for _ in range(4):
        mask = _contained(values > threshold, box, allowed, seed)
        if not mask.any() or not (band := band_of(mask)).any():
            break
        phases = phases_of(values, mask, band)
        threshold = (phases.inside + phases.outside) / 2
    return phases


def phases_of(values: Floats, mask: Mask, band: Mask) -> Phases:
    outside, upper = np.quantile(values[band], (0.5, 0.9)).tolist()
    low, inside, high = np.quantile(values[core_of(mask)], (0.1, 0.5, 0.9)).tolist()
    return Phases(mask, inside, outside, upper - outside, min(inside - low, high - inside))


def core_of(mask: Mask) -> Mask:
    """The mask without its rim of mixed voxels, unless little else is left."""
    core = eroded(mask)
    return core if 10 * core.sum() > mask.sum() else mask


def band_of(mask: Mask) -> Mask:
    """The voxels around the mask, beyond that rim."""
    rim = dilated(mask)
    return dilated(rim, 2) & ~rim & ~cavities(mask)


def _contained(above: Mask, box: Box, allowed: Mask, seed: Box | None) -> Mask:
    """The largest piece that keeps to the box; and other sizeable ones, if it does not span the box alone."""
    labels, sizes = pieces(above)
    sizes = np.where(np.bincount(labels[above & allowed], minlength=len(sizes)) >= CONTAINED * sizes, sizes, 0)
    main = labels[seed.slices].max() if seed else sizes.argmax()
    if not sizes[main]:
        return np.zeros_like(above)
    mask = labels == main
    if not seed and span(mask, box).min() < 1 - 3 * SLACK:
        mask = (sizes > 0.1 * sizes[main])[labels]
    return mask & allowed


def span(mask: Mask, box: Box) -> np.ndarray:
    """The mask's extent over the box's, along each axis of the image."""
    return (Box.around(mask).size / box.size)[np.array(mask.shape) > 1]


def _is_whole(values: Floats, phases: Phases, box: Box) -> bool:
    """Whether this is the lesion that the box is for, and not a spot within a fainter one, or in noise."""
    if phases.mask[np.ix_(*[(0, -1)] * 3)].mean() > 0.5:
        return False  # it holds the region's corners, so it is the background
    tight = Box.around(phases.mask)
    if (np.abs(tight.low + tight.high - box.low - box.high) > 0.5 * box.size + 1).any():
        return False  # a neighbour in a corner of the box
    if span(phases.mask, box).mean() > 0.65 and phases.mask.sum() > 0.02 * box.size.prod():
        return True
    rim = box.size // 6
    rest = Box(box.low + rim, box.high - rim).mask(values.shape) & ~dilated(phases.mask, 2)
    around = ~box.mask(values.shape)
    low, middle, high = np.quantile(values[around] if around.any() else values, (0.16, 0.5, 0.84))
    offset = abs(np.median(values[rest]) - middle) if rest.any() else 0
    return bool(phases.contrast > 2 * CLARITY * phases.spread and offset < max((high - low) / 2, phases.contrast / 200))


def _outline(region: Region, phases: Phases, box: Box, allowed: Mask, doubt: float, method: str) -> tuple[Mask, bool]:
    """The contour on the unsmoothed image, halfway between the lesion and the tissue that is next to it there."""
    values, band, reach = region.values, band_of(phases.mask), 2 * float(region.spacing[region.axes].max())
    weights = region.smoothed(reach, band)
    outside = (region.smoothed(reach, values * band) + 1e-3 * phases.outside) / (weights + 1e-3)
    inside = float(values[phases.mask].mean())
    half = np.maximum(inside - outside, phases.contrast / 4) / 2
    evidence = np.clip((values - inside) / half + 1, -2, 2)
    if doubt:
        evidence += doubt * (_uneven_evidence(region, phases, box) - evidence)
    evidence[~(dilated(phases.mask, 4 if doubt else 2) & allowed)] = -2
    noise = np.median(np.abs(values - region.smoothed(region.step))[band]) / (phases.contrast / 2)
    contour = Contour(region, phases.mask, method)
    mask = contour.solve(evidence, region.step * float(np.clip(noise, 0.03, 0.5)))
    labels = pieces(mask)[0]
    mask &= np.isin(labels, labels[phases.mask])
    # A necrotic core belongs to the lesion. A hollow that is just like the surroundings does not.
    hollow = cavities(mask)
    depth = hollow & ~dilated(mask, 2)
    if not depth.any() or abs(np.median(values[depth]) - phases.outside) > max(phases.contrast / 5, phases.spread):
        mask |= hollow
    return mask, contour.converged


def _doubt(region: Region, phases: Phases) -> float:
    """0 for a lesion that is even inside or has a sharp edge, and up to 1 for one that is patchy and fades out."""
    above = region.smoothed(0.6 * region.step) > phases.outside + phases.contrast / 4
    fringe = above & dilated(phases.mask, 4) & ~phases.mask
    faces = [np.count_nonzero(np.diff(phases.mask, axis=axis)) / region.spacing[axis] for axis in region.axes]
    thickness = fringe.sum() / max(sum(faces), 1e-9)
    return float(np.interp(phases.unevenness / phases.contrast, UNEVEN, (0, 1)) * np.interp(thickness, FRINGE, (0, 1)))


def _uneven_evidence(region: Region, phases: Phases, box: Box) -> Floats:
    """A patchy lesion has no one level to halve. Its dim parts count too, the more the deeper they lie in the box."""
    share = np.clip((region.values - phases.outside) / phases.contrast, 0, 0.7)
    share[cavities(phases.mask)] = 0.7
    depth = np.clip(1.6 * (SURFACE - ellipsoid(region, box)(None)), -0.3, 0.16) - 0.13 * ~box.mask(share.shape)
    return (region.smoothed(0.05 * region.radius(box), share) + depth) / 0.27 - 1

"""Segments a lesion that merges with its neighbours, where the image alone would let a contour leak.

The evidence at a voxel, in log odds, has two parts. One is how much commoner its intensity is in the lesion than
around it. The other is how deep it lies in the expected shape: the user's mask, or an ellipsoid that touches the box's
faces and is tilted as the lesion turns out to be.
"""

from collections.abc import Callable

import numpy as np

from biolanes.imaging.filters import gaussian_weights
from biolanes.imaging.segmentation.contours import Contour
from biolanes.imaging.segmentation.morphology import Mask, blank, cavities, quantiles
from biolanes.imaging.segmentation.regions import Box, Region
from biolanes.imaging.volume import Floats

ROUNDS = 3
SMOOTHING = 0.02  # this and the next two are shares of the lesion's radius
NEIGHBOURHOOD = 0.2
AREA_WEIGHT = 0.17
SURFACE = 0.97  # of the ellipsoid's radius: a lesion is not smooth, so it is a little smaller than its box allows
SHAPE_ODDS = 6.7  # for each radius of depth
OUTSIDE_ODDS = 12.0  # for each radius beyond the box
UNLIKE_ODDS = 2.5  # the most that the wrong intensity counts against a voxel
ALIKE_ODDS = 0.8  # the right intensity counts for less, since neighbouring tissue may share it
DISTINCT_ODDS = 2.2  # for the right intensity, if the lesion stands out
CONTRAST_ODDS = 0.5
EDGE_ODDS = 0.6
CORE = 0.83  # the radius within which the lesion's intensities are sampled
AROUND = 1.75  # the radius within which those of its surroundings are sampled
WALL = 0.97  # where the box begins to hold the contour back
TILT = 1.2  # how far the ellipsoid follows the correlations of the lesion's coordinates
DRIFT = 0.2  # how far it follows the lesion's centre
_REACH = 0.12  # the contour can leave the box by this share of its size at most
_BINS = 97
_KERNEL = gaussian_weights(3, 4)

Shape = Callable[[Mask | None], Floats]
"""Given the lesion so far, returns each voxel's distance from the middle, which is 1 on the expected surface."""


def offsets(region: Region, box: Box) -> tuple[Floats, ...]:
    """Each axis's coordinate, from -1 to 1 across the box, shaped to broadcast."""
    spans = zip(region.shape, (box.low + box.high) / 2, box.size / 2, strict=True)
    return np.ix_(*(((np.arange(size) + 0.5 - middle) / half).astype(np.float32) for size, middle, half in spans))


def ellipsoid(region: Region, box: Box) -> Shape:
    """An ellipsoid that touches all the faces of the box.

    x' C^-1 x = 1 does so for any correlation matrix C, so that of the lesion's coordinates is used.
    """
    coordinates = offsets(region, box)

    def radii(lesion: Mask | None) -> Floats:
        correlation = np.eye(3)
        centre = np.zeros(3)
        if lesion is not None:
            mean, covariance = _moments(lesion, coordinates)
            scale = np.sqrt(np.diag(covariance))
            # The last shape held the lesion back from tilting, hence the factor; the limit keeps C positive.
            correlation = np.clip(TILT * covariance / np.outer(scale, scale), -0.48, 0.48) + 0.52 * np.eye(3)
            centre = DRIFT * mean
        w = np.linalg.inv(np.linalg.cholesky(correlation)).astype(np.float32)  # it is lower triangular
        x, y, z = (axis - np.float32(middle) for axis, middle in zip(coordinates, centre, strict=True))
        squares = np.add(np.asfortranarray(w[2, 0] * x + w[2, 1] * y), w[2, 2] * z, order="F") ** 2
        squares += np.asfortranarray((w[0, 0] * x) ** 2 + (w[1, 0] * x + w[1, 1] * y) ** 2)
        return np.sqrt(squares, out=squares)

    return radii


def _moments(mask: Mask, coordinates: tuple[Floats, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of the coordinates of a mask's voxels."""
    x, y, z = (np.vander(axis.ravel(), 3, increasing=True) for axis in coordinates)
    sums = np.einsum("kc,kba->abc", z, y.T @ (mask.T.astype(np.float32) @ x), dtype=float)  # of x^a y^b z^c
    powers = np.eye(3, dtype=int)
    mean, products = (sums[tuple(each.T)] / sums[0, 0, 0] for each in (powers, powers[:, None] + powers))
    return mean, products - np.outer(mean, mean) + 1e-6 * powers


def drawn(region: Region, mask: Mask) -> Shape:
    """The expected shape that a user's rough mask gives."""
    depth = region.depth(mask)
    radii = SURFACE - depth / max(float(depth.max()), 2 * region.step)
    return lambda lesion: radii


def guided(region: Region, box: Box, shape: Shape, method: str, stands_out: bool) -> tuple[Mask, bool]:
    """The lesion, and whether its contour converged. Where the image shows none, it is the expected shape."""
    radius = region.radius(box)
    radii = shape(None)
    lesion = radii <= max(CORE, radii.min())
    levels = _levels(region.smoothed(SMOOTHING * radius), lesion)
    bins = np.clip(np.rint(8 * levels + _BINS // 2), 0, _BINS - 1).astype(np.uint8)
    gradient_norm = region.gradient_norm(levels)
    gradient_norm /= quantiles(gradient_norm, lesion | (radii < 1.3), 0.7)[0] + 1e-6
    x, y, z = (OUTSIDE_ODDS * np.maximum(np.abs(axis) - WALL, 0) for axis in offsets(region, box))
    against = np.maximum(np.asfortranarray(np.maximum(x, y)), z, order="F") + EDGE_ODDS * (
        np.minimum(gradient_norm, 3) - 0.7
    )
    near = box.grown(_REACH * box.size + 1, region.shape)
    contour = Contour(region.part(near), (radii <= max(0.9, radii.min()))[near.slices], method)
    most = DISTINCT_ODDS if stands_out else ALIKE_ODDS
    for done in range(ROUNDS):
        around = ~lesion & (radii > 0.9) & (radii < AROUND)
        odds = np.clip(np.log(_density(bins, lesion) / _density(bins, around)), -UNLIKE_ODDS, most)
        likeness = region.smoothed(SMOOTHING * radius, odds.astype(np.float32).take(bins.T).T)
        likeness += CONTRAST_ODDS * (likeness - region.smoothed(NEIGHBOURHOOD * radius, likeness))
        evidence = likeness[near.slices] + SHAPE_ODDS * (SURFACE - radii[near.slices]) - against[near.slices]
        found = blank(region.shape)
        found[near.slices] = contour.solve(evidence, AREA_WEIGHT * radius)
        if not found.any():
            return (lesion if done else radii <= max(SURFACE, radii.min())), contour.converged
        lesion = found
        radii = shape(found) if done < ROUNDS - 1 else radii
    return lesion | cavities(lesion), contour.converged


def _levels(values: Floats, core: Mask) -> Floats:
    """Intensities in the core's standard deviations from its median, compressed by arcsinh."""
    low, middle, high = quantiles(values, core, 0.16, 0.5, 0.84)
    return 2 * np.arcsinh((values - middle) / (max(high - low, 1e-3 * float(np.ptp(values))) or 1))


def _density(bins: np.ndarray, where: Mask) -> np.ndarray:
    """The smoothed histogram of the voxels in a mask, as probabilities."""
    counts = np.bincount(bins.T[where.T], minlength=_BINS)
    reach = len(_KERNEL) // 2
    mirrored = np.concatenate([counts[:reach][::-1], counts, counts[-reach:][::-1]])
    return np.convolve(mirrored, _KERNEL, "valid") / max(counts.sum(), 1) + 1e-4

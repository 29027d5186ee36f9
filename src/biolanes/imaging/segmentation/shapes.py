"""Segments a lesion that merges with its neighbours, where the image alone would let a contour leak."""

from typing import NamedTuple

import numpy as np

from biolanes.imaging.filters import gaussian
from biolanes.imaging.segmentation.contours import Contour
from biolanes.imaging.segmentation.evidence import CUES, Cube, Weights, probability
from biolanes.imaging.segmentation.hints import Hints
from biolanes.imaging.segmentation.morphology import Mask, blank, cavities
from biolanes.imaging.segmentation.regions import Box, Region
from biolanes.imaging.volume import Floats

SMOOTHING = 1.0  # cells
BENEFIT = 0.55  # log odds; the outline with the best expected Dice takes in cells that are less likely than not
AREA_WEIGHT = 0.02  # a share of the lesion's radius
ROUGH_ODDS = 3.0  # what the user's rough mask counts for, in place of most of the box's shape
_REACH = 0.2  # the contour can leave the box by this share of its size at most


class Signs(NamedTuple):
    """The measures from which an outline's Dice is predicted."""

    constant: float = 0.0
    expected: float = 0.0  # the Dice that the odds themselves expect
    fit: float = 0.0
    agreement: float = 0.0  # the Dice with the ellipsoid


class Guided(NamedTuple):
    mask: Mask
    converged: bool
    signs: Signs


def guided(region: Region, box: Box, method: str, weights: Weights, rough: Mask | None, hints: Hints) -> Guided:
    """The lesion in a box. Where the image shows none, it is about an ellipsoid, or the rough mask."""
    if not np.ptp(region.values):
        radii = box.radii(region.shape)
        return Guided(radii <= max(radii.min(), 1) if rough is None else rough, True, Signs())
    cube = Cube(region, box)
    drawn = None if rough is None else gaussian(cube.cells_of(rough), 1)
    guess = drawn
    if hints:
        guess = np.clip((cube.ellipsoid if drawn is None else drawn) + cube.cells_of(hints.pull(region, box)), 0, 1)
    cues = cube.cues(guess)
    odds = weights.odds(cues)
    if drawn is not None:
        odds = np.clip(odds, -ROUGH_ODDS, ROUGH_ODDS) + ROUGH_ODDS * (2 * drawn - 1)
    odds = gaussian(odds, SMOOTHING)
    near = box.grown(_REACH * box.size + 1, region.shape)
    evidence = cube.voxels_of(odds, near) + np.float32(BENEFIT)
    if hints:
        evidence = hints.applied(evidence, region, box, near)
    start = evidence >= min(0, evidence.max())
    contour = Contour(region.part(near), start, method)
    found = contour.solve(evidence, AREA_WEIGHT * region.radius(box))
    mask = blank(region.shape)
    mask[near.slices] = found if found.any() else start
    return Guided(mask | cavities(mask), contour.converged, signs_of(odds, cues, cube))


def signs_of(odds: Floats, cues: Floats, cube: Cube) -> Signs:
    chances = probability(odds)
    inside = odds + BENEFIT > 0
    ellipsoid = cube.radius < 1
    expected = 2 * chances[inside].sum() / (inside.sum() + chances.sum() + 1e-9)
    agreement = 2 * (inside & ellipsoid).sum() / (inside.sum() + ellipsoid.sum())
    return Signs(1.0, float(expected), float(cues[CUES.index("fit")].flat[0]), float(agreement))

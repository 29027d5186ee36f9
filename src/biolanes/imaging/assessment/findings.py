"""Finds one lesion on one scan: from a box, from the user's mask, or from an earlier visit."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from biolanes.imaging.assessment import tracking
from biolanes.imaging.assessment.measures import axial_axis, measure
from biolanes.imaging.assessment.records import Finding
from biolanes.imaging.registration.grids import Matrix
from biolanes.imaging.restoration.denoising import denoise
from biolanes.imaging.segmentation.lesion import outline, surroundings
from biolanes.imaging.segmentation.morphology import Mask
from biolanes.imaging.segmentation.regions import Box, Region, crop
from biolanes.imaging.volume import Volume

LEAST_SHARE_IN_VIEW = 0.9  # the share of a lesion that a later scan must cover
POOR_CORRELATION = 0.6
_EARLIER_REACH = 1.3  # the earlier patch has a wider margin, so that it covers the later one


class InitialBox(NamedTuple):
    """The box around a lesion at the baseline, with any doubts about how it was found."""

    box: Box
    cautions: tuple[str, ...] = ()


def from_box(scan: Volume, start: InitialBox, method: str, restore: bool) -> Finding:
    """Segments the lesion in its box."""
    box = _patch_box(start.box, scan.affine, scan)
    patch = _patch(scan, box, restore)
    inner = start.box.within(box)
    near = surroundings(inner, patch.shape)
    mask = np.zeros(box.size, bool)
    mask[near.slices], how = outline(Region.of(crop(patch, near)), inner.within(near), method)
    return _finding(scan, box, patch, mask, str(how), start.cautions + how.cautions, converged=how.converged)


def from_mask(scan: Volume, mask: Mask, baseline: Box, baseline_affine: Matrix, restore: bool) -> Finding:
    """Measures the user's mask. If it is empty, the patch lies where the baseline's box has moved to."""
    box = _patch_box(Box.around(mask), scan.affine, scan) if mask.any() else _patch_box(baseline, baseline_affine, scan)
    return _finding(scan, box, _patch(scan, box, restore), mask[box.slices].copy(), "given", ())


def from_earlier_visit(
    earlier: Finding, earlier_scan: Volume, scan: Volume, transform: Matrix, method: str, restore: bool
) -> Finding:
    """Tracks the lesion to a later scan. `transform` maps the earlier scan's RAS to the later one's."""
    source = earlier.patch.affine
    if not earlier.mask.any():
        middle = _patch_box(
            Box(earlier.box.size // 3, earlier.box.size - earlier.box.size // 3), transform @ source, scan
        )
        caution = "the last mask given is empty, so there is nothing to follow; give a mask for this visit too"
        return _not_evaluable(scan, middle, caution)
    box = tracking.neighbourhood(Box.around(earlier.mask), source, scan, transform)
    share = tracking.share_in_view(earlier.mask, source, scan, transform)
    if box is None or not share:
        return _not_evaluable(
            scan, _patch_box(Box.around(earlier.mask), transform @ source, scan), "it is outside the scan"
        )
    patch = _patch(scan, box, restore)
    matched = tracking.match(crop(earlier_scan, earlier.box), crop(scan, box), transform)
    tracked = tracking.track(earlier.patch, earlier.mask, patch, matched, method)
    cautions = {
        f"only {share:.0%} of it is inside the scan": share < LEAST_SHARE_IN_VIEW,
        "it has grown to the edge of the region that was searched; give a mask": _at_edge(tracked.mask, box, scan),
        "it was not found; check that it has gone, and has not just lost its contrast": not tracked.mask.any(),
        "it looks unlike the earlier scan, and has too little contrast to be outlined anew; check the mask": (
            not tracked.by_image and tracked.correlation < POOR_CORRELATION
        ),
        "a solver did not converge": not tracked.converged,
    }
    how = "carried over" + f", then {method}" * tracked.by_image
    found = _finding(scan, box, patch, tracked.mask, how, tuple(text for text, holds in cautions.items() if holds))
    return found._replace(
        converged=tracked.converged,
        in_view=share >= LEAST_SHARE_IN_VIEW,
        earlier=tracked.earlier,
        correlation=tracked.correlation,
    )


def overlap(one: Finding, other: Finding) -> bool:
    """Whether two lesions on one scan share a voxel."""
    both = Box(np.maximum(one.box.low, other.box.low), np.minimum(one.box.high, other.box.high))
    if (both.size <= 0).any():
        return False
    return bool((one.mask[both.within(one.box).slices] & other.mask[both.within(other.box).slices]).any())


def _patch_box(box: Box, affine: Matrix, scan: Volume) -> Box:
    """The part of the scan around a box, whose grid has that affine.

    For a box that is out of view, it is the scan's first few voxels.
    """
    corner = Box(np.zeros(3, np.int64), np.ones(3, np.int64)).grown(3, scan.shape)
    return tracking.neighbourhood(box, affine, scan, np.eye(4), _EARLIER_REACH) or corner


def _patch(scan: Volume, box: Box, restore: bool) -> Volume:
    part = crop(scan, box)
    return denoise(part) if restore else replace(part, data=part.real().astype(np.float32))


def _finding(
    scan: Volume, box: Box, patch: Volume, mask: Mask, source: str, cautions: tuple[str, ...], **more: Any
) -> Finding:
    size = measure(mask, patch.affine, axial_axis(scan.affine, scan.shape))
    if size.pieces > 1:
        cautions += (
            f"its mask has {size.pieces} separate pieces, which count as one lesion with the longest's diameter",
        )
    return Finding(box, patch, mask, size, source, cautions, **more)


def _not_evaluable(scan: Volume, box: Box, caution: str) -> Finding:
    """A finding without a mask, for a lesion that can't be looked for in this scan."""
    return _finding(scan, box, _patch(scan, box, False), np.zeros(box.size, bool), "none", (caution,), in_view=False)


def _at_edge(mask: Mask, box: Box, scan: Volume) -> bool:
    """Whether the mask reaches a side of the box that is not a side of the scan."""
    if not mask.any():
        return False
    tight = Box.around(mask)
    shape = (*scan.shape, 1)[:3]
    return bool((((tight.low == 0) & (box.low > 0)) | ((tight.high == box.size) & (box.high < shape))).any())

"""Measures the lesions on one scan, from boxes or from the user's mask."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from biolanes.imaging.assessment import labels
from biolanes.imaging.assessment.alignment import LEAST_SHARE_IN_VIEW, Alignment
from biolanes.imaging.assessment.labels import Known
from biolanes.imaging.assessment.measures import Voxels, axial_axis, measure, to_ras
from biolanes.imaging.assessment.records import Finding, Flag, Spread
from biolanes.imaging.registration.grids import Matrix
from biolanes.imaging.restoration.denoising import denoise
from biolanes.imaging.segmentation.hints import Hints
from biolanes.imaging.segmentation.lesion import outline, surroundings
from biolanes.imaging.segmentation.morphology import Mask, dilated
from biolanes.imaging.segmentation.regions import Box, Region, crop
from biolanes.imaging.volume import Volume, spacing_of

GIVEN = "given"
MARGIN_MM = (15.0, 45.0)  # a patch reaches as far beyond a lesion as that is wide, within these limits
BY_SHAPE = Spread(0.97, 1.1)  # of an outline that the box and the scan gave together; it tends to fall short
BY_BOX_ALONE = Spread(0.5, 1.15)  # where the scan shows nothing, the box is only a bound
GUESSED = Spread(0.5, 3.0)  # and a point is not even that
_EARLIER_REACH = 1.3  # the earlier patch has a wider margin, so that it covers the later one


class Drawn(NamedTuple):
    """The box around a lesion, with any doubts about how it was found, and any points that correct its outline."""

    box: Box
    cautions: tuple[str, ...] = ()
    hints: Hints = Hints()
    guessed: bool = False  # the box comes from a point, around which nothing stood out


class Scene(NamedTuple):
    """What one scan shows: the baseline's lesions and any new ones, by their labels."""

    lesions: dict[int, Finding]
    new: dict[int, Finding]
    flags: list[Flag]


def from_box(scan: Volume, start: Drawn, method: str, restore: bool) -> Finding:
    """Segments the lesion in its box."""
    box = patch_box(start.box, scan.affine, scan)
    patch = restored(scan, box, restore)
    inner = start.box.within(box)
    near = surroundings(inner, patch.shape)
    mask = np.zeros(box.size, bool)
    mask[near.slices], how = outline(
        Region.of(crop(patch, near)), inner.within(near), method, hints=start.hints.within(box).within(near)
    )
    how = how.doubted(start.cautions)
    flags = tuple(Flag("doubtful_outline", text) for text in how.cautions)
    guessed = start.guessed and not how.distinct
    spread = Spread() if how.distinct else GUESSED if guessed else BY_SHAPE if how.visible else BY_BOX_ALONE
    return measured(scan, box, patch, mask, str(how))._replace(
        flags=flags, converged=how.converged, confidence=round(how.confidence, 2), spread=spread, guessed=guessed
    )


def from_voxels(scan: Volume, voxels: Voxels, restore: bool, source: str = GIVEN) -> Finding:
    """Measures a lesion whose voxels are known."""
    box = patch_box(Box(voxels.min(axis=0), voxels.max(axis=0) + 1), scan.affine, scan)
    mask = np.zeros(box.size, bool)
    mask[tuple((voxels - box.low).T)] = True
    return measured(scan, box, restored(scan, box, restore), mask, source)


def from_mask(scan: Volume, mask: Volume, lesions: dict[int, Known], trusted: bool, restore: bool) -> Scene:
    """Measures the user's mask of a follow-up. A lesion that it lacks is gone only if the scan covers its place."""
    assigned = labels.assign(mask, lesions, trusted)
    scene = Scene({}, {}, [])
    for label, lesion in lesions.items():
        earlier, alignment = lesion.findings[-1]
        share = share_in_view(earlier, alignment, scan)
        if pieces := assigned.pieces[label]:
            found = with_any_cut(from_voxels(scan, np.vstack(pieces), restore), scan, share)
        else:
            found = absent(scan, earlier, alignment.transform, GIVEN, restore)
            into = assigned.merged.get(label)
            if into is not None and lesions[into].rank <= lesion.rank:
                found = _merged(found, into)
            elif into is not None:
                # As a non-target or a node, the merged mass would add too little to the sum, and pass for a response.
                text = f"it has merged with lesion {into}, so it is not evaluable; give the merged mass this label"
                found = found._replace(source="none", evaluable=False).flagged(Flag("merged", text))
            elif share < LEAST_SHARE_IN_VIEW:
                found = out_of_view(found._replace(source="none"), share)
            elif label in assigned.unmatched:
                text = "the mask has a piece far from its place, and the scans align too poorly to say if it is new"
                found = found._replace(source="none", evaluable=False).flagged(Flag("not_matched", text))
        scene.lesions[label] = found.flagged(*dict.fromkeys(assigned.flags[label]))
    for value, voxels in assigned.new:
        taken = {*lesions, *scene.new}
        scene.new[max(taken) + 1 if value in taken else value] = from_voxels(scan, voxels, restore)
    if assigned.specks:
        text = "the mask has specks under 5 mm away from every lesion; if one is a new lesion, give it a new label"
        scene.flags.append(Flag("equivocal_new_lesion", text))
    return scene


def merge_touching(
    scan: Volume, found: dict[int, Finding], baseline: dict[int, Finding], order: Sequence[int], restore: bool
) -> None:
    """Measures as one the lesions whose outlines have run together. The first in `order` takes in the others.

    Labels that the user has kept apart stay apart, as do lesions that touched at the baseline.
    """
    for first, second in itertools.combinations(order, 2):
        first = found[first].merged_into or first
        one = found[first]
        other = found[second]
        if first == second or one.source == other.source == GIVEN or not (one.evaluable and other.evaluable):
            continue
        if overlap(one, other, 1) and not overlap(baseline[first], baseline[second], 1):
            voxels = np.vstack([np.argwhere(each.mask) + each.box.low for each in (one, other)])
            both = from_voxels(scan, voxels, restore, one.source).flagged(*one.flags)
            # To a lesion that was followed, the other one looked like a new lobe. That doubt is now explained.
            spreads = [each.spread if each.carried_from is None else Spread() for each in (one, other)]
            found[first] = both._replace(spread=Spread.including(*spreads))
            found[second] = _merged(
                measured(scan, other.box, other.patch, np.zeros_like(other.mask), other.source), first
            )


def overlap(one: Finding, other: Finding, reach: int = 0) -> bool:
    """Whether two lesions on one scan share a voxel, once the first is widened by `reach` voxels."""
    both = Box(np.maximum(one.box.low, other.box.low), np.minimum(one.box.high, other.box.high))
    if (both.size <= 0).any():
        return False
    return bool(
        (dilated(one.mask[both.within(one.box).slices], reach) & other.mask[both.within(other.box).slices]).any()
    )


def box_in(scan: Volume, box: Box, affine: Matrix) -> Box:
    """The voxels of the scan that hold a box of a grid with that affine. Out of view, it is the nearest voxel."""
    corners = np.array(list(itertools.product(*zip(box.low - 0.5, box.high - 0.5, strict=True))))
    voxels = to_ras(corners, np.linalg.solve(scan.affine, affine)) + 0.5
    shape = np.array((*scan.shape, 1)[:3])
    low = np.clip(np.floor(voxels.min(axis=0) + 1e-6), 0, shape - 1).astype(np.int64)
    return Box(low, np.clip(np.ceil(voxels.max(axis=0) - 1e-6), low + 1, shape).astype(np.int64))


def patch_box(box: Box, affine: Matrix, scan: Volume, reach: float = _EARLIER_REACH) -> Box:
    """The part of the scan around a box of a grid with that affine."""
    inner = box_in(scan, box, affine)
    spacing = spacing_of(scan.affine)
    margin = reach * np.clip(np.median(inner.size * spacing), *MARGIN_MM)
    return inner.grown(np.maximum(margin / spacing, 4), scan.shape)


def restored(scan: Volume, box: Box, restore: bool) -> Volume:
    part = crop(scan, box)
    return denoise(part) if restore else replace(part, data=part.real().astype(np.float32))


def measured(scan: Volume, box: Box, patch: Volume, mask: Mask, source: str) -> Finding:
    return Finding(box, patch, mask, measure(mask, patch.affine, axial_axis(scan.affine, scan.shape)), source)


def absent(scan: Volume, earlier: Finding, transform: Matrix, source: str, restore: bool) -> Finding:
    """A finding with an empty mask, at the place where the lesion was."""
    box = patch_box(Box.around(earlier.mask), transform @ earlier.patch.affine, scan)
    return measured(scan, box, restored(scan, box, restore), np.zeros(box.size, bool), source)


def _merged(finding: Finding, into: int) -> Finding:
    flag = Flag("merged", f"it has merged with lesion {into}, and the two are measured once")
    return finding._replace(merged_into=into).flagged(flag)


def out_of_view(finding: Finding, share: float) -> Finding:
    text = f"only {share:.0%} of its place is inside the scan" if share else "it is outside the scan"
    return finding._replace(in_view=False, evaluable=False).flagged(
        Flag("out_of_view", f"{text}, so it is not evaluable")
    )


def share_in_view(earlier: Finding, alignment: Alignment, scan: Volume) -> float:
    """The share of a lesion's earlier place that a later scan covers."""
    return alignment.coverage(to_ras(np.argwhere(earlier.mask), earlier.patch.affine), scan)


def with_any_cut(finding: Finding, scan: Volume, share: float) -> Finding:
    """Marks a lesion if it reaches a side of the scan, which covers that share of its earlier place."""
    tight = Box.around(finding.mask)
    shape = np.array((*scan.shape, 1)[:3])
    if not (((tight.low + finding.box.low == 0) | (tight.high + finding.box.low == shape)) & (shape > 1)).any():
        return finding
    if share < LEAST_SHARE_IN_VIEW:
        return out_of_view(finding, share)
    return finding.flagged(Flag("at_the_edge", "it reaches the edge of the scan, and may go on beyond it"))

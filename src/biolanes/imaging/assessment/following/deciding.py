"""Decides what has become of a lesion on a later scan: it is measured, or gone, or not evaluable.

| The search finds                    | The lesion's old place                                    | Outcome         |
| one place and size                  | holds nothing else like the lesion                        | measured        |
| anything                            | holds pieces of a lesion that stood out alone             | those measured  |
| nothing, and nothing new is like it | looks like its surroundings, though the lesion stood out  | gone            |
| anything else                       |                                                           | not evaluable   |

A measured lesion has a `spread`, which takes in every size that the evidence allows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biolanes.imaging.assessment import findings
from biolanes.imaging.assessment.alignment import LEAST_SHARE_IN_VIEW, Alignment, differ_in_modality
from biolanes.imaging.assessment.following import borders, outlining, search
from biolanes.imaging.assessment.following.remains import LEAST_NEW_MM3, Remains, remains
from biolanes.imaging.assessment.following.search import Match, Scan, Search
from biolanes.imaging.assessment.labels import MOTION_MM
from biolanes.imaging.assessment.measures import to_ras
from biolanes.imaging.assessment.records import Finding, Flag, Spread
from biolanes.imaging.registration.grids import Matrix
from biolanes.imaging.segmentation.morphology import Mask, dilated, eroded, touching
from biolanes.imaging.segmentation.regions import Box, Region, crop
from biolanes.imaging.volume import Volume, spacing_of

FOUND = 1.0  # the log odds from which a match counts
SURE = 3.0
WEAK = Spread(0.88, 1.12)  # of a match that is not sure
PRECISION = 0.03  # of the size that any match gives
POSSIBLE = 0.0  # with a match as likely as this, a lesion is not said to be gone
SAME_SIZE = 1.15  # diameters within this factor agree
EXACT = 0.97  # with correlations as high as this, the outline has kept its shape
SCALED = 0.95  # and with these of texture and pattern, the inside has
LEAST_OUTLINE = 0.65
LEFT_OVER = 0.1  # the share of a lesion's earlier volume that may stay unexplained in its place


class Question(NamedTuple):
    """An earlier finding, and the later scan to find it in."""

    earlier: Finding
    earlier_scan: Volume
    scan: Volume
    alignment: Alignment
    method: str
    restore: bool
    earlier_visit: int = 0

    @property
    def mask(self) -> Volume:
        patch = self.earlier.patch
        return patch.with_data(self.earlier.mask.reshape(patch.shape))

    def around(self, scan: Volume, transform: Matrix, growth: float = 0.0) -> Box:
        """The part of a scan that the lesion may have moved to, and grown to by that share of its size."""
        size = Box.around(self.earlier.mask).size * spacing_of(self.earlier.patch.affine)
        moved = findings.box_in(scan, Box.around(self.earlier.mask), transform @ self.earlier.patch.affine)
        return moved.grown((MOTION_MM + 5 + growth * size.max()) / spacing_of(scan.affine), scan.shape)

    def share_in_view(self) -> float:
        """The share of the lesion's old place that the later scan covers."""
        return findings.share_in_view(self.earlier, self.alignment, self.scan)

    def search(self) -> Search:
        transform = self.alignment.transform
        before = Scan(crop(self.earlier_scan, self.around(self.earlier_scan, np.eye(4))))
        after = Scan(crop(self.scan, self.around(self.scan, transform, 0.4)), self.alignment.gain)
        return Search(before, self.mask, after, transform)

    def absent(self, source: str) -> Finding:
        return findings.absent(self.scan, self.earlier, self.alignment.transform, source, self.restore)

    def undecided(self, reason: str) -> Finding:
        advice = "give a box or a mask for this visit. If it has gone, give a mask without it"
        flag = Flag("not_followed", f"{reason}, so it is not evaluable; {advice}")
        return self.absent("none")._replace(evaluable=False).flagged(flag)


def follow(question: Question) -> Finding:
    """The lesion on the later scan.

    A lesion that fills much of its scans, and has changed, can mislead their alignment. So one that is not evaluable is
    also looked for where the headers put it.
    """
    found = _follow(question)
    alignment = question.alignment
    middle = to_ras(question.earlier.box.size / 2, question.earlier.patch.affine)
    apart = np.linalg.norm(to_ras(middle, alignment.transform) - to_ras(middle, alignment.by_headers))
    if found.evaluable or apart < MOTION_MM / 2:
        return found
    again = _follow(question._replace(alignment=alignment._replace(transform=alignment.by_headers)), least=SURE)
    return again if again.evaluable and again.mask.any() else found


def _follow(question: Question, least: float = -np.inf) -> Finding:
    """One attempt, which gives up if the best match has lower odds than `least`."""
    _, earlier_scan, scan, alignment, *_ = question
    share = question.share_in_view()
    if share < 0.5:
        return findings.out_of_view(question.absent("none"), share)
    if differ_in_modality(earlier_scan, scan):
        return question.undecided("the scans are of different modalities")
    searching = question.search()
    matches = searching.matches()
    match = _chosen(matches)
    if (match.odds if match else -np.inf) < least:
        return question.undecided("it was not found")
    if match and match.odds > SURE:
        share = match.in_view  # wherever its old place now is
    share = min(share, match.in_view if match else 1)
    if share < LEAST_SHARE_IN_VIEW and not (match and match.scale > 1):
        return findings.out_of_view(question.absent("none"), share)
    found = _outlined(question, match, borders.spread(searching, match)) if match else None
    if found and share < LEAST_SHARE_IN_VIEW:
        return findings.out_of_view(found, share)  # the part in view may be enough to show progression
    if found and match:
        settled = _is_exact(match) and found.spread == Spread()
        found = found._replace(spread=found.spread.including(_sizes_as_likely(match, matches)))
        if settled:
            return found
    box = question.around(scan, alignment.transform)
    left = _remains(question, box)
    if found:
        return _with_the_rest(question, found, left, box) if left else found
    if left and left.pieces is not None and left.pieces.any() and not left.elsewhere:
        return _from_pieces(question, np.argwhere(left.pieces) + box.low)
    if match:
        return question.undecided("its outline on this scan is uncertain")
    if reason := _doubt_that_it_is_gone(question, matches, left):
        return question.undecided(reason)
    return question.absent("not found").flagged(Flag("gone", "nothing like it was found; check that it has gone"))


def _chosen(matches: Sequence[Match]) -> Match | None:
    """The best match, unless none is good or another of a different size is about as good."""
    by_tissue = max(matches, key=lambda match: match.odds, default=None)
    by_contrast = max((one for one in matches if one.stands_out_still), key=lambda one: one.outline, default=None)
    if by_tissue is None or by_tissue.odds < FOUND or (by_contrast and by_tissue.odds < SURE):
        return by_contrast
    if by_contrast and not by_tissue.stands_out_still and by_contrast.outline > by_tissue.outline:
        return by_contrast  # its border has moved, and its inside has not
    rivals = (one for one in matches if not _agree(one.scale, by_tissue.scale, SAME_SIZE**2))
    return None if any(rival.odds > by_tissue.odds - 2 for rival in rivals) else by_tissue


def _sizes_as_likely(match: Match, matches: Sequence[Match]) -> Spread:
    """The sizes of the matches that are about as good as the chosen one, as shares of its size."""
    shares = [
        float(one.scale / match.scale)
        for one in matches
        if abs(one.odds - match.odds) < 1 and _agree(one.scale, match.scale)
    ]
    return Spread(min(shares) * (1 - PRECISION), max(shares) * (1 + PRECISION))


def _agree(one: float, other: float, factor: float = SAME_SIZE) -> bool:
    return one <= factor * other and other <= factor * one


def _is_exact(match: Match) -> bool:
    return min(match.outline, match.texture) > EXACT and match.edges > 0.9


def _outlined(question: Question, match: Match, spread: Spread) -> Finding | None:
    """Outlines the lesion at a match. It is None if the scan's edges contradict a weak match."""
    earlier, earlier_scan, scan, _, method, restore, earlier_visit = question
    box = findings.patch_box(Box.around(earlier.mask), match.transform @ earlier.patch.affine, scan, 1.0)
    patch = findings.restored(scan, box, restore)
    scaled = findings.measured(
        scan, box, patch, outlining.carried(question.mask, patch, match.transform), "carried over"
    )
    scaled = scaled._replace(
        earlier=outlining.resampled(earlier.patch, patch, match.transform), correlation=match.outline, spread=spread
    )
    found = scaled
    # Tissue that has only been scaled needs no fluid, and a rim that matches nothing would mislead one.
    only_scaled = min(match.texture, match.pattern) > SCALED and spread == Spread()
    if not only_scaled and match.outline > LEAST_OUTLINE:
        registration = outlining.match(crop(earlier_scan, earlier.box), crop(scan, box), match.transform)
        tracked = outlining.track(earlier.patch, earlier.mask, patch, registration, method)
        found = findings.measured(
            scan, box, patch, tracked.mask, "carried over" + f", then {method}" * tracked.by_image
        )
        found = found._replace(converged=tracked.converged, earlier=tracked.earlier, correlation=tracked.correlation)
        ratio = found.diameter(False) / (scaled.diameter(False) or np.inf)
        if not (tracked.anew or (_agree(ratio, 1) and spread == Spread())):
            same_shape = match.stands_out_still and match.outline > search.SAME_SHAPE
            if match.odds < SURE and not same_shape:
                return None
            # Surroundings that have not shrunk or grown with a lesion pull the fluid back to its old size.
            ratio = ratio if _agree(match.scale, 1) and not same_shape else 1.0
            text = "its edges suggest another size than its tissue, which was followed; check the mask"
            found = scaled._replace(spread=spread.including(Spread(ratio, ratio))).flagged(
                Flag("doubtful_outline", text)
            )
    if not found.mask.any():
        return None
    found = found._replace(carried_from=earlier_visit)
    if found.spread != Spread() and not found.flags:
        found = found.flagged(Flag("doubtful_outline", "its border has changed more than its inside; check the mask"))
    if match.odds < SURE and not match.stands_out_still:
        if abs(match.level) > search.OTHER_LEVEL:
            return None  # such as the glow that a lesion has left
        found = found._replace(spread=found.spread.including(WEAK))
        found = found.flagged(Flag("weak_match", "it is only faintly like the earlier lesion; check the mask"))
    return found


def _remains(question: Question, box: Box) -> Remains | None:
    transform = question.alignment.transform
    part = crop(question.scan, box)
    after = Region.of(part.with_data(part.data / np.float32(question.alignment.gain)))
    # The earlier part covers all of the later one, since anything bright beyond it would seem to have appeared.
    same_part = findings.box_in(question.earlier_scan, box, np.linalg.solve(transform, question.scan.affine))
    earlier = crop(question.earlier_scan, same_part.grown(np.ones(3), question.earlier_scan.shape))
    before = outlining.resampled(earlier, part, transform)
    known = np.isfinite(before)
    site = outlining.carried(question.mask, part, transform)
    return remains(Region(np.where(known, before, after.values), after.spacing), after, site, known)


def _with_the_rest(question: Question, found: Finding, left: Remains, box: Box) -> Finding:
    """Adds the fragments that the outline missed. Other tissue like the lesion in its old place is a doubt."""
    voxels = np.argwhere(found.mask) + found.box.low
    inside = ((voxels >= box.low) & (voxels < box.high)).all(axis=1)
    outline: Mask = np.zeros(box.size, bool, order="F")
    outline[tuple((voxels[inside] - box.low).T)] = True

    def has_a_fragment(tissue: Mask) -> bool:
        """Whether enough of it lies apart from the outline to matter. A fragment may be only one slice thick."""
        apart = np.count_nonzero(tissue & ~touching(tissue, dilated(outline)))
        return bool(apart > max(LEFT_OVER * len(voxels), LEAST_NEW_MM3 / 1000 / question.scan.voxel_ml))

    if left.pieces is not None:
        missed = left.pieces & ~outline
        if has_a_fragment(left.pieces) or touching(missed, eroded(missed)).sum() > LEFT_OVER / 2 * len(voxels):
            return _from_pieces(question, np.vstack([voxels, np.argwhere(missed) + box.low]))
        return found
    unexplained = np.count_nonzero(left.lesion_like & ~dilated(outline, 2)) * question.scan.voxel_ml
    if unexplained > LEFT_OVER * question.earlier.size.volume_ml or has_a_fragment(left.lesion_like):
        return question.undecided("tissue like it lies beside what was found")
    return found


def _from_pieces(question: Question, voxels: np.ndarray) -> Finding:
    found = findings.from_voxels(question.scan, voxels, question.restore, "by its contrast")
    return found.flagged(Flag("changed_shape", "it has changed its shape; check the mask"))


def _doubt_that_it_is_gone(question: Question, matches: Sequence[Match], left: Remains | None) -> str | None:
    """Why a lesion that was not found can't be said to be gone, if there is a reason."""
    if left is None:
        return "it was not found, and had too little contrast to tell whether it has gone"
    if left.in_place.any() or not left.normal:
        return "it was not found, but its place does not look like its surroundings"
    if left.elsewhere or any(match.odds > POSSIBLE for match in matches):
        return "it is not in its place, but something like it lies nearby"
    scan = question.scan
    place = findings.box_in(
        scan, Box.around(question.earlier.mask), question.alignment.transform @ question.mask.affine
    )
    room = np.minimum(place.high, (*scan.shape, 1)[:3] - place.low) * spacing_of(scan.affine)
    if room.min() < MOTION_MM - 5 or 1 in (*scan.shape, 1)[:3]:
        return "it was not found, but may have moved out of the scan"
    return None

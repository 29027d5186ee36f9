"""Checks a box on a follow-up against the scan.

Any box can be filled with an outline, also where the lesion has gone. So the outline counts only if the scan shows a
lesion there: one that stands out, or that has the earlier lesion's pattern, or its intensity and contrast.
"""

import numpy as np

from biolanes.imaging.assessment import findings
from biolanes.imaging.assessment.alignment import differ_in_modality
from biolanes.imaging.assessment.following import deciding
from biolanes.imaging.assessment.following.deciding import Question
from biolanes.imaging.assessment.following.search import Scan, Search, scaling
from biolanes.imaging.assessment.records import Finding, Flag, Spread
from biolanes.imaging.segmentation.regions import Box, crop

APPARENT = 0.65  # the separation from its rim from which a lesion shows, whatever it looked like before
FAINT = 0.3  # a lesion with less had no contrast to keep
KEPT = 0.8  # the share of its separation that a fainter one must keep
SAME_LEVEL = 0.25  # the most by which its mean intensity may have moved, as `Match.level`


def checked(question: Question, box: Box, outlined: Finding) -> Finding:
    """The lesion on the later scan, given the user's box and the outline that was fitted to it."""
    scan = question.scan
    if outlined.spread == Spread() or _shows_the_lesion(question, box, outlined):
        return findings.with_any_cut(outlined, scan, question.share_in_view())
    followed = deciding.follow(question)
    if followed.evaluable and findings.overlap(followed, outlined):
        text = "the scan shows no lesion that fills the box, so the earlier outline was followed; check the mask"
        return followed.flagged(Flag("box_not_filled", text))
    searched = question.around(scan, question.alignment.transform)
    if followed.evaluable and not followed.mask.any() and searched.holds(box.low) and searched.holds(box.high - 1):
        return followed.flagged(Flag("empty_box", "the scan shows no lesion in the box"))
    text = "the scan shows no lesion in the box, so it is not evaluable; give a mask, without it if it has gone"
    empty = findings.measured(scan, outlined.box, outlined.patch, np.zeros_like(outlined.mask), "none")
    return empty._replace(evaluable=False).flagged(Flag("empty_box", text))


def _shows_the_lesion(question: Question, box: Box, outlined: Finding) -> bool:
    """Compares the box with the earlier lesion, stretched to fill it. The fitted outline would flatter any tissue."""
    mask = question.mask
    old = Box.around(mask.data)
    old_frame = mask.affine @ scaling(old.size, (old.low + old.high - 1) / 2)
    new_frame = question.scan.affine @ scaling(box.size, (box.low + box.high - 1) / 2)
    # The scans may be stored along different axes, so the stretch is taken along the later one's.
    placed = np.linalg.solve(new_frame, question.alignment.transform @ old_frame)
    extents = np.abs(placed[:3, :3]).max(axis=1)
    transform = new_frame @ scaling(1 / extents, -placed[:3, 3] / extents) @ placed @ np.linalg.inv(old_frame)
    before = Scan(crop(question.earlier_scan, question.earlier.box))
    after = Scan(crop(question.scan, outlined.box), question.alignment.gain)
    search = Search(before, mask, after, transform)
    match = search.judged(after, transform)
    if abs(match.separation * search.separation) >= APPARENT:
        return True
    kept = abs(search.separation) >= FAINT and match.separation >= KEPT and abs(match.level) < SAME_LEVEL
    return (kept or match.odds > deciding.FOUND) and not differ_in_modality(question.earlier_scan, question.scan)

"""Aligns whole sequences as hmmalign does.

Unlike HMMER's searches, it keeps subnormal numbers. After a domain of 110 bits the left flank is one, and a stronger
domain that follows would be lost with it. They double the time, though, and can only matter where Backward outgrows
Forward's scales. So they are flushed at first, and those targets are aligned again.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Work2
from biolanes.protein.pipeline.kernels.layout import SCALE, Batches, StripedOdds, problem_of, recorded
from biolanes.protein.pipeline.kernels.optimal_accuracy import COLUMNS, Alignments, align_envelopes

_align = align_envelopes.function


def _align_targets(
    item: int,
    flushed: bool,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    groups: Batches,
    products: Work2[np.float32],
    trails: Work2[np.float32],
    row: Work2[np.float32],
    paths: Work2[np.uint8],
    out: Alignments,
) -> None:
    """`align_envelopes` without the null2 correction. A target that is to be aligned again gets no columns."""
    _align(item, odds, residues, groups, products, trails, row, paths, row, out)
    problem = problem_of(odds, groups, item, False)
    behind = trails[2 * (problem.rows + 1) :]
    outgrown = problem.length < 0
    for i in range(1, problem.rows + 1 if flushed else 0):
        outgrown |= (problem.length >= i) & (recorded(trails, i, SCALE) != recorded(behind, i, SCALE))
    for lane in range(0, ln.count(), 4):
        if ln.extract(ln.select(outgrown, 1, 0), lane):
            out.places[groups.member[item, lane], COLUMNS] = 0


align = ln.kernel(lanes=np.float32, flush_to_zero=True, cpu_only=True)(_align_targets)
align_again = ln.kernel(lanes=np.float32, cpu_only=True)(_align_targets)
align_alone = align.with_lanes(4)
align_again_alone = align_again.with_lanes(4)

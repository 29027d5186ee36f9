"""HMMER's hmmalign: the optimal accuracy alignment of whole sequences, each as one domain.

Unlike HMMER's searches, hmmalign keeps subnormal numbers. After a domain of 110 bits N is subnormal, and a stronger
domain that follows would be lost if N were flushed to zero. Subnormals double the time, though, and can only matter
where Backward outgrows Forward's scales. So they are flushed at first, and such targets are aligned again.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.protein.pipeline.kernels.layout import SCALE, STRIPES, Batches, StripedOdds, batch_of, load_special
from biolanes.protein.pipeline.kernels.optimal_accuracy import Alignments, Workspace, align_envelopes, tables_in

_align = align_envelopes.function


def _align_targets(
    item: int,
    flushed: bool,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    batches: Batches,
    work: Workspace,
    out: Alignments,
) -> None:
    """Like `align_envelopes`, but a target that must be aligned again gets no columns."""
    _align(item, odds, residues, batches, work, out)
    batch = batch_of(odds, batches, item, False)
    tables = tables_in(work, batch)
    outgrown = batch.length < 0
    for i in range(1, batch.L + 1 if flushed else 0):
        differs = load_special(tables.forward, i, SCALE) != load_special(tables.backward, i, SCALE)
        outgrown |= (batch.length >= i) & differs
    for lane in range(0, ln.count(), STRIPES):
        if ln.extract(ln.select(outgrown, 1, 0), lane):
            out.coordinates[batches.member[item, lane]].columns = 0


align = ln.kernel(lanes=np.float32, flush_to_zero=True, cpu_only=True)(_align_targets)
align_again = ln.kernel(lanes=np.float32, cpu_only=True)(_align_targets)
align_alone = align.with_lanes(STRIPES)
align_again_alone = align_again.with_lanes(STRIPES)

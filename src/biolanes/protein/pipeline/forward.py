"""The Forward filter (Eddy 2011). For the targets that pass it, Backward, and the regions that hold their domains."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes
from biolanes.protein import statistics
from biolanes.protein.pipeline.batches import Subsequences, assign_slots, batches_of
from biolanes.protein.pipeline.filters import ModelTargetPairs
from biolanes.protein.pipeline.kernels import forward as kernels
from biolanes.protein.pipeline.kernels.layout import STRIPES, Batches
from biolanes.protein.pipeline.kernels.regions import ParserResults, Posteriors, Region, find_regions
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import SequenceBlock
from biolanes.protein.statistics import Floats

LONG_TARGET = 100_000
"""HMMER refuses longer targets. Here each gets a vector to itself, and its regions get a lower limit."""

_MOST_CELLS = 1 << 27
_MOST_CELLS_IF_LONG = 1 << 23
"""A region's matrix takes 12 bytes a cell. A larger region is cut, though never below four times the model's length."""


class Candidates(NamedTuple):
    """The comparisons that passed the Forward filter."""

    pairs: ModelTargetPairs
    score: Floats  # nats
    expected: Floats  # the expected number of domains
    region_count: NDArray[np.int64]
    regions: NDArray[Region]  # candidate by candidate, and then from left to right


def whole(pairs: ModelTargetPairs) -> Subsequences:
    """The targets from end to end."""
    return Subsequences(pairs.model, pairs.start, pairs.length, pairs.length)


def _has_long_target(pairs: ModelTargetPairs) -> bool:
    return bool(pairs.length.max(initial=0) > LONG_TARGET)


def _lay_out(
    pack: ProfilePack, pairs: ModelTargetPairs, width: int
) -> tuple[Batches, kernels.MatrixWorkspace, ParserResults]:
    """The targets' batches for vectors of this width, a workspace of one row, and room for the special states."""
    count = len(pairs.model)
    slots = assign_slots(whole(pairs), np.arange(count), width)
    batches = batches_of(whole(pairs), slots)
    work = kernels.MatrixWorkspace.sized(int(np.diff(pack.odds().first)[batches.model].max(initial=0)), width)
    slot_of_target = np.argsort(slots.ravel())[slots.size - count :]  # The unused slots sort first.
    batch, quad = np.divmod(slot_of_target, width // STRIPES)
    specials = lanes.empty((int(batches.first_row[-1]), 2, width), np.float32)
    return batches, work, ParserResults(specials, batches.first_row[batch], STRIPES * quad)


def forward_scores(pack: ProfilePack, block: SequenceBlock, pairs: ModelTargetPairs) -> tuple[Floats, ParserResults]:
    """The scores in nats, and the special states, which Backward needs."""
    kernel = kernels.forward_parser_alone if _has_long_target(pairs) else kernels.forward_parser
    batches, work, forward = _lay_out(pack, pairs, kernel.lanes())
    by_lane = np.empty(batches.member.shape, np.float32)
    kernel(len(by_lane), pack.odds(), block.residues, batches, work, forward.specials, by_lane)
    scores = np.empty(len(pairs.model) + 1, np.float32)  # The last entry takes the scores of unused quads.
    scores[batches.member] = by_lane
    return scores[:-1], forward


def _backward(
    pack: ProfilePack, block: SequenceBlock, pairs: ModelTargetPairs, forward: ParserResults
) -> ParserResults:
    """Backward's special states, in vectors as wide as Forward's were."""
    width = forward.specials.shape[2]
    kernel = kernels.backward_parser if width == kernels.backward_parser.lanes() else kernels.backward_parser_alone
    batches, work, backward = _lay_out(pack, pairs, width)
    origins = (2 * width * forward.row + forward.lane).astype(np.int32)[batches.member]
    kernel(len(origins), pack.odds(), block.residues, batches, forward.specials, origins, work, backward.specials)
    return backward


def _regions(
    pack: ProfilePack, pairs: ModelTargetPairs, forward: ParserResults, backward: ParserResults
) -> tuple[Floats, NDArray[Region]]:
    """Each target's expected number of domains, and the regions of them all."""
    nodes = pack.nodes[pairs.model].astype(np.int64)
    longest = np.maximum(np.where(pairs.length > LONG_TARGET, _MOST_CELLS_IF_LONG, _MOST_CELLS) // nodes, 4 * nodes)
    expected = np.empty(len(nodes), np.float32)
    regions = np.empty(int(pairs.length.sum()) // 2, Region)  # A region has at least two residues.
    count = np.zeros(1, np.int64)
    work = Posteriors.sized(int(pairs.length.max(initial=0)))
    find_regions(len(nodes), forward, backward, pairs.length, longest, work, expected, regions, count)
    return expected, regions[: count[0]].copy()


def find_candidates(
    pack: ProfilePack, block: SequenceBlock, pairs: ModelTargetPairs, null: Floats, threshold: float
) -> Candidates:
    """The comparisons whose Forward score, against the null scores `null`, has a P-value of at most `threshold`."""
    scores, forward = forward_scores(pack, block, pairs)
    tau = pack.calibration.forward_tau[pairs.model]
    slope = pack.calibration.forward_lambda[pairs.model]
    kept = (np.exp(statistics.log_p(statistics.bits(scores, null), tau, slope)) <= threshold) & (scores > -np.inf)
    pairs = pairs.take(kept)
    forward = ParserResults(forward.specials, forward.row[kept], forward.lane[kept])
    expected, regions = _regions(pack, pairs, forward, _backward(pack, block, pairs, forward))
    return Candidates(
        pairs, scores[kept], expected, np.bincount(regions["candidate"], minlength=len(expected)), regions
    )

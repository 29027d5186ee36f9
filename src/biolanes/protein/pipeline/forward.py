"""The Forward filter, and the regions of the targets that pass it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes
from biolanes.protein import statistics
from biolanes.protein.pipeline import batches as grouping
from biolanes.protein.pipeline.batches import Subsequences
from biolanes.protein.pipeline.filters import ModelTargetPairs
from biolanes.protein.pipeline.kernels import forward
from biolanes.protein.pipeline.kernels.layout import Batches
from biolanes.protein.pipeline.kernels.regions import Trails, find_regions
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import SequenceBlock
from biolanes.protein.statistics import Floats

LONG_TARGET = 100_000
"""HMMER refuses longer targets. They get a vector to themselves, and their regions a lower limit."""

_MOST_CELLS = 1 << 27
_MOST_CELLS_IF_LONG = 1 << 23
"""A region's matrix takes 12 bytes a cell. A larger one is cut, though never to less than four times the model."""


class Candidates(NamedTuple):
    """The comparisons that passed Forward."""

    pairs: ModelTargetPairs
    score: Floats  # nats
    expected: Floats  # the number of domains
    region_count: NDArray[np.int64]
    regions: NDArray[np.int32]  # rows of (first, last, holds several domains), candidate by candidate


def whole(pairs: ModelTargetPairs) -> Subsequences:
    return Subsequences(pairs.model, pairs.start, pairs.length, pairs.length)


def _kernels(pairs: ModelTargetPairs) -> tuple[lanes.Kernel, lanes.Kernel]:
    if pairs.length.max(initial=0) > LONG_TARGET:
        return forward.forward_scores_alone, forward.backward_trails_alone
    return forward.forward_scores, forward.backward_trails


def _lay_out(pack: ProfilePack, pairs: ModelTargetPairs, width: int) -> tuple[Batches, tuple[int, int], Trails]:
    """The groups, their workspace, and room for their trails."""
    seats = grouping.assign_slots(whole(pairs), np.arange(len(pairs.model)), width)
    groups = grouping.batches_of(whole(pairs), seats)
    vector, quad = np.divmod(np.argsort(seats.ravel())[seats.size - len(pairs.model) :], width // 4)
    trails = Trails(lanes.empty((2 * int(groups.first_row[-1]), width), np.float32), groups.first_row[vector], 4 * quad)
    return groups, (3 * int(np.diff(pack.odds().first)[groups.model].max(initial=0)), width), trails


def forward_scores(pack: ProfilePack, block: SequenceBlock, pairs: ModelTargetPairs) -> tuple[Floats, Trails]:
    """The scores in nats, and what Backward needs."""
    kernel = _kernels(pairs)[0]
    groups, work, trails = _lay_out(pack, pairs, kernel.lanes())
    found = np.empty(groups.member.shape, np.float32)
    scores = np.empty(len(pairs.model) + 1, np.float32)
    kernel(len(found), pack.odds(), block.residues, groups, work, trails.values, found)
    scores[groups.member] = found
    return scores[:-1], trails


def find_candidates(
    pack: ProfilePack, block: SequenceBlock, pairs: ModelTargetPairs, null: Floats, threshold: float
) -> Candidates:
    scores, ahead = forward_scores(pack, block, pairs)
    kernel = _kernels(pairs)[1]
    fit = pack.calibration
    log_p = statistics.log_p(
        statistics.bits(scores, null), fit.forward_tau[pairs.model], fit.forward_lambda[pairs.model]
    )
    kept = (np.exp(log_p) <= threshold) & (scores > -np.inf)
    pairs = pairs.take(kept)
    ahead = Trails(ahead.values, ahead.row[kept], ahead.lane[kept])

    groups, work, behind = _lay_out(pack, pairs, kernel.lanes())
    places = (2 * kernel.lanes() * ahead.row + ahead.lane).astype(np.int32)[groups.member]
    kernel(len(places), pack.odds(), block.residues, groups, ahead.values, places, work, behind.values)

    nodes = pack.nodes[pairs.model].astype(np.int64)
    longest = np.maximum(np.where(pairs.length > LONG_TARGET, _MOST_CELLS_IF_LONG, _MOST_CELLS) // nodes, 4 * nodes)
    expected = np.empty(len(nodes), np.float32)
    count = np.zeros(1, np.int64)
    regions = np.empty((int(pairs.length.sum()) // 2, 4), np.int32)
    work = (3, int(pairs.length.max(initial=0)) + 1)
    find_regions(len(nodes), ahead, behind, pairs.length, longest, work, expected, regions, count)
    regions = regions[: count[0]]
    return Candidates(
        pairs, scores[kept], expected, np.bincount(regions[:, 0], minlength=len(nodes)), regions[:, 1:].copy()
    )

"""HMMER's cascade of filters (Eddy 2011), for one pack of models in one block of sequences.

Each stage is cut into steps, which the workers share:

    filters.py   SSV, MSV, the bias filter, Viterbi        slices of the block      CPU or GPU
    forward.py   Forward, Backward, regions                batches of survivors     CPU
    domains.py   stochastic traceback, optimal accuracy    batches of regions       CPU
    scores.py    null2, bit scores, P-values               all at once              CPU
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.protein.pipeline import forward
from biolanes.protein.pipeline.batches import Slots, assign_slots, step_count, steps_of, work_of
from biolanes.protein.pipeline.domains import find_envelopes
from biolanes.protein.pipeline.filters import Survivors, apply_filters
from biolanes.protein.pipeline.forward import Candidates
from biolanes.protein.pipeline.kernels.forward import forward_parser
from biolanes.protein.pipeline.profile import ProfilePack, cut_targets
from biolanes.protein.pipeline.scores import PackHits, score_hits
from biolanes.protein.records import COLUMN, DOMAIN, HIT, Filters, SequenceBlock

SECONDS_PER_FILTERED_CELL = 1e-11

_LEAST_CELLS = 2e8
_MOST_CELLS = 8e9
"""Nodes times residues in one step of the filters, which then takes about 1 to 40 ms."""

_STEPS_PER_THREAD = 3
NO_HITS = PackHits(np.zeros(0, np.int32), [], np.zeros(0, HIT), np.zeros(0, DOMAIN), np.zeros(0, COLUMN))

Advance = Callable[[int], None]
"""A function that is told of progress, in nodes times residues."""


class Outcome(NamedTuple):
    """The hits and filter counts of a pack of models in a block of sequences."""

    found: PackHits
    passed: NDArray[np.int64]  # (models, 4): how many targets passed MSV, the bias filter, Viterbi and Forward
    passed_by_target: NDArray[np.int64]  # (targets, 4): how many models did

    @classmethod
    def empty(cls, models: int, targets: int) -> "Outcome":
        return cls(NO_HITS, np.zeros((models, 4), np.int64), np.zeros((targets, 4), np.int64))

    def with_counts_of(self, survivors: Survivors) -> "Outcome":
        """Fill in the counts of the filters before Forward."""
        self.passed[:, :3] = survivors.passed
        self.passed_by_target[:, :3] = survivors.passed_by_target
        return self


def filter_pack(
    pack: ProfilePack, block: SequenceBlock, filters: Filters, runtime: flow.Runtime, advance: Advance | None
) -> Survivors:
    """Run the filters up to Viterbi."""
    nodes = int(pack.first_nodes[-1])

    def filter_targets(first: int, last: int) -> Survivors:
        survivors = apply_filters(pack, block, first, last, filters)
        if advance:
            advance(nodes * int(block.starts[last] - block.starts[first]))
        return survivors

    total = nodes * int(block.starts[-1] - block.starts[0])
    share = total / step_count(total * SECONDS_PER_FILTERED_CELL, runtime.threads, _STEPS_PER_THREAD)
    bounds = cut_targets(block.starts, int(min(max(share, _LEAST_CELLS), _MOST_CELLS) / nodes * 1.1) + 1)
    parts = runtime.map_merged(filter_targets, bounds.tolist(), np.diff(bounds))  # A GPU gives each target a warp.
    # Each part has its own targets, but counts for all the models.
    return ragged.concatenate(parts)._replace(passed=np.sum([part.passed for part in parts], axis=0))


def candidates_among(
    pack: ProfilePack, block: SequenceBlock, survivors: Survivors, threshold: float, runtime: flow.Runtime
) -> Candidates:
    """Run Forward and Backward. The candidates come in order of model, and then of target."""
    targets = forward.whole(survivors.pairs)
    Q = np.diff(pack.odds().first)
    slots = assign_slots(targets, np.arange(len(survivors.null)), forward_parser.lanes())
    steps = list(steps_of(slots, work_of(targets, slots, Q), runtime.threads))

    def forward_and_backward(step: Slots) -> Candidates:
        chosen = step[step >= 0]
        return forward.find_candidates(pack, block, survivors.pairs.take(chosen), survivors.null[chosen], threshold)

    found = ragged.concatenate(list(runtime.map(forward_and_backward, steps)))
    order = np.lexsort((found.pairs.target, found.pairs.model))
    owners = np.repeat(np.argsort(order), found.region_count)
    by_candidate = np.argsort(owners, kind="stable")
    regions = found.regions[by_candidate]
    regions["candidate"] = owners[by_candidate]
    return Candidates(
        found.pairs.take(order),
        found.score[order],
        found.expected[order],
        found.region_count[order],
        regions,
    )


def _narrowed(pack: ProfilePack, survivors: Survivors) -> tuple[ProfilePack, NDArray[np.int32], Survivors]:
    """Drop the models that have no survivors, if that saves most of the work of laying them out for Forward.

    Returns the new pack, the row that each of its models had in the old one, and the survivors with their new rows.
    """
    alive = np.bincount(survivors.pairs.model, minlength=len(pack.nodes)) > 0
    if 3 * pack.nodes[alive].sum() > pack.first_nodes[-1]:
        return pack, np.arange(len(alive), dtype=np.int32), survivors
    rows = np.flatnonzero(alive).astype(np.int32)
    pairs = survivors.pairs._replace(model=rows.searchsorted(survivors.pairs.model).astype(np.int32))
    return ProfilePack([pack.models[row] for row in rows.tolist()]), rows, survivors._replace(pairs=pairs)


def split_by_target(survivors: Survivors, costs: NDArray[np.integer], count: float) -> Iterator[Survivors]:
    """Cut the survivors, which have these costs, into about `count` parts. The parts' targets follow one another."""
    target = survivors.pairs.target
    for run in ragged.equal_runs(np.bincount(target, costs).astype(np.int64), count):
        chosen = (run.start <= target) & (target < run.stop)
        yield survivors._replace(pairs=survivors.pairs.take(chosen), null=survivors.null[chosen])


def score_survivors(
    pack: ProfilePack,
    block: SequenceBlock,
    survivors: Survivors,
    filters: Filters,
    runtime: flow.Runtime,
    alignments: bool,
) -> Outcome:
    """Run the stages from Forward on, for all the survivors or some. Only Forward's counts are filled in."""
    outcome = Outcome.empty(len(pack.nodes), len(block))
    if not len(survivors.null):
        return outcome
    pack, rows, survivors = _narrowed(pack, survivors)
    candidates = candidates_among(pack, block, survivors, filters.forward, runtime)
    if not len(candidates.score):
        return outcome
    outcome.passed[:, 3] = np.bincount(rows[candidates.pairs.model], minlength=len(outcome.passed))
    outcome.passed_by_target[:, 3] = np.bincount(candidates.pairs.target, minlength=len(block))
    envelopes = find_envelopes(pack, block, candidates, filters, runtime)
    found = score_hits(pack, block, candidates, envelopes, null2=filters.null2, alignments=alignments)
    return outcome._replace(found=found._replace(model=rows[found.model]))


def search_pack(
    pack: ProfilePack,
    block: SequenceBlock,
    filters: Filters,
    runtime: flow.Runtime,
    alignments: bool,
    advance: Advance | None,
) -> Outcome:
    """Run the whole cascade. The alignments' columns are kept only if `alignments` asks for them."""
    survivors = filter_pack(pack, block, filters, runtime, advance)
    return score_survivors(pack, block, survivors, filters, runtime, alignments).with_counts_of(survivors)

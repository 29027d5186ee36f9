"""HMMER's cascade of filters, for one pack of models in one block. Each stage is shared among the workers:

filters.py   SSV, MSV, the bias filter, Viterbi    slices of the block       CPU or GPU
regions.py   Forward, Backward, regions            groups of survivors       CPU or GPU
domains.py   sampling; alignment                   groups of regions         CPU
scoring.py   bit scores and P-values
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.protein.pipeline import batches as grouping
from biolanes.protein.pipeline import filters as cheap
from biolanes.protein.pipeline import forward as regions
from biolanes.protein.pipeline.domains import find_envelopes
from biolanes.protein.pipeline.kernels.forward import forward_scores
from biolanes.protein.pipeline.profile import ProfilePack, cut_targets
from biolanes.protein.pipeline.scores import PackHits, score_hits
from biolanes.protein.records import (
    COLUMN,
    DOMAIN,
    HIT,
    Filters,
    SequenceBlock,
)

_LEAST_CELLS = 2e8
_MOST_CELLS = 8e9
"""Nodes times residues in one step of the filters: about 1 to 40 ms."""
_DEVICE_SCALE = 8  # how much larger steps may be if a GPU takes some, since each must give it thousands of warps
_NOTHING = PackHits(np.zeros(0, np.int32), [], np.zeros(0, HIT), np.zeros(0, DOMAIN), np.zeros(0, COLUMN))

Record = TypeVar("Record", bound=tuple[Any, ...])
Advance = Callable[[int], None]


class Outcome(NamedTuple):
    """Of one pack in one block."""

    found: PackHits
    passed: NDArray[np.int64]  # (models, 4): how many targets passed each filter
    passed_by_target: NDArray[np.int64]  # (targets, 4): how many models did


def _joined(records: list[Record]) -> Record:
    """Records of arrays, or of such records, end to end."""
    if len(records) == 1:
        return records[0]
    columns = zip(*records, strict=True)
    return type(records[0])(*(_joined(list(c)) if isinstance(c[0], tuple) else np.concatenate(c) for c in columns))


def _scale(runtime: flow.Runtime) -> int:
    return _DEVICE_SCALE if runtime.has_devices else 1


def _filter(
    pack: ProfilePack, block: SequenceBlock, filters: Filters, runtime: flow.Runtime, advance: Advance | None
) -> cheap.Survivors:
    nodes = int(pack.first_nodes[-1])

    def cells(span: tuple[int, int]) -> int:
        return nodes * int(block.starts[span[1]] - block.starts[span[0]])

    def filter_targets(span: tuple[int, int]) -> cheap.Survivors:
        return cheap.apply_filters(pack, block, *span, filters)

    share = cells((0, len(block))) / (1 if runtime.threads == 1 else 3 * runtime.threads)
    size = int(min(max(share, _LEAST_CELLS), _MOST_CELLS * _scale(runtime)) / nodes * 1.1) + 1
    spans = list(pairwise(cut_targets(block.starts, size).tolist()))
    parts = []
    for part, span in zip(runtime.map(filter_targets, spans, portable=True, cost=cells), spans, strict=True):
        parts.append(part._replace(passed=part.passed[None]))
        if advance:
            advance(cells(span))
    return _joined(parts)


def _candidates(
    pack: ProfilePack, block: SequenceBlock, survivors: cheap.Survivors, threshold: float, runtime: flow.Runtime
) -> regions.Candidates:
    """In order of model, and then of target."""
    subsequences, depths = regions.whole(survivors.pairs), np.diff(pack.odds().first)
    seats = grouping.assign_slots(subsequences, np.arange(len(survivors.null)), forward_scores.lanes())
    steps = list(
        grouping.steps_of(seats, grouping.work_of(subsequences, seats, depths), runtime.threads, _scale(runtime))
    )

    def forward_and_backward(step: NDArray[np.int32]) -> regions.Candidates:
        chosen = step[step >= 0]
        return regions.find_candidates(pack, block, survivors.pairs.take(chosen), survivors.null[chosen], threshold)

    def work(step: NDArray[np.int32]) -> int:
        return int(grouping.work_of(subsequences, step, depths).sum())

    found = _joined(list(runtime.map(forward_and_backward, steps, portable=True, cost=work)))
    order = np.lexsort((found.pairs.target, found.pairs.model))
    by_candidate = np.argsort(np.repeat(np.argsort(order), found.region_count), kind="stable")
    return regions.Candidates(
        found.pairs.take(order),
        found.score[order],
        found.expected[order],
        found.region_count[order],
        found.regions[by_candidate],
    )


def _narrowed(pack: ProfilePack, survivors: cheap.Survivors) -> tuple[ProfilePack, NDArray[np.int32], cheap.Survivors]:
    """A pack for the later stages, with its models' rows in the first. Few targets leave few models to lay out."""
    alive = survivors.passed.sum(axis=0)[:, -1] > 0
    if 3 * pack.nodes[alive].sum() > pack.first_nodes[-1]:
        return pack, np.arange(len(alive), dtype=np.int32), survivors
    rows = np.flatnonzero(alive).astype(np.int32)
    pairs = survivors.pairs._replace(model=rows.searchsorted(survivors.pairs.model).astype(np.int32))
    return ProfilePack([pack.models[row] for row in rows.tolist()]), rows, survivors._replace(pairs=pairs)


def search_pack(
    pack: ProfilePack,
    block: SequenceBlock,
    filters: Filters,
    runtime: flow.Runtime,
    alignments: bool,
    advance: Advance | None,
) -> Outcome:
    survivors = _filter(pack, block, filters, runtime, advance)
    outcome = Outcome(_NOTHING, np.zeros((len(pack.nodes), 4), np.int64), np.zeros((len(block), 4), np.int64))
    outcome.passed[:, :3] = survivors.passed.sum(axis=0)
    outcome.passed_by_target[:, :3] = survivors.passed_by_target
    if not len(survivors.null):
        return outcome
    pack, rows, survivors = _narrowed(pack, survivors)
    candidates = _candidates(pack, block, survivors, filters.forward, runtime)
    if not len(candidates.score):
        return outcome
    outcome.passed[:, 3] = np.bincount(rows[candidates.pairs.model], minlength=len(outcome.passed))
    outcome.passed_by_target[:, 3] = np.bincount(candidates.pairs.target, minlength=len(block))
    envelopes = find_envelopes(pack, block, candidates, filters.seed, runtime)
    found = score_hits(pack, block, candidates, envelopes, null2=filters.null2, alignments=alignments)
    return outcome._replace(found=found._replace(model=rows[found.model]))

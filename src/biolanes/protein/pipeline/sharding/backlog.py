"""The cascade as a worker runs it, which leaves the later stages to others if they would take too long.

The filters' time follows from a step's size. That of the later stages does not: a model of a large family may take ten
times as long in them. But it is known once the filters have run. So a step with too much to do cuts its survivors into
*backlogs*, and the parent gives those to the next free workers.
"""

import math
import pickle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.protein.pipeline import cascade, run
from biolanes.protein.pipeline.cascade import Outcome
from biolanes.protein.pipeline.domains import SECONDS_PER_CELL
from biolanes.protein.pipeline.filters import ModelTargetPairs, Survivors
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.pipeline.sharding.plan import share_by_chance
from biolanes.protein.records import SEQUENCE_PADDING, Filters, Model, SequenceBlock

_SECONDS_PER_SURVIVING_CELL = 2 * SECONDS_PER_CELL


class _Backlog(NamedTuple):
    """Some survivors of the filters, with only the models and the targets that they name."""

    models: list[Model]
    block: SequenceBlock
    survivors: Survivors
    rows: NDArray[np.intp]  # of these models, among those that were filtered
    targets: NDArray[np.intp]  # likewise
    filtered: tuple[int, int]  # how many models and targets were filtered


def search_or_defer(
    pack: ProfilePack, block: SequenceBlock, filters: Filters, alignments: bool, patience: float
) -> tuple[Outcome, list[bytes]]:
    """The outcome of the cascade, or else only the filters' counts and the backlogs, in the order of their targets.

    There are backlogs if the later stages would take `patience` seconds longer than they do on unrelated sequences.
    Targets count from the block's first.
    """
    run.check_lengths(block)
    with flow.Runtime(threads=1) as alone:
        survivors = cascade.filter_pack(pack, block, filters, alone, None)
        cells = pack.nodes[survivors.pairs.model].astype(np.int64) * survivors.pairs.length
        by_chance = share_by_chance(filters) * pack.first_nodes[-1] * block.starts[-1]
        excess = (cells.sum() - by_chance) * _SECONDS_PER_SURVIVING_CELL
        if excess <= patience:
            outcome = cascade.score_survivors(pack, block, survivors, filters, alone, alignments)
            outcome.found.hits["target"] -= block.first
            return outcome.with_counts_of(survivors), []
    parts = cascade.split_by_target(survivors, cells, math.ceil(2 * excess / patience))
    backlogs = [pickle.dumps(_backlog_of(pack, block, part)) for part in parts if len(part.null)]
    return Outcome.empty(len(pack.nodes), len(block)).with_counts_of(survivors), backlogs


def clear(pickled: bytes, filters: Filters, alignments: bool) -> Outcome:
    """The hits and Forward's counts of a backlog, in terms of the pack and the block that were filtered."""
    backlog: _Backlog = pickle.loads(pickled)
    with flow.Runtime(threads=1) as alone:
        pack = ProfilePack(backlog.models)
        found, passed, by_target = cascade.score_survivors(
            pack, backlog.block, backlog.survivors, filters, alone, alignments
        )
    found.hits["target"] = backlog.targets[found.hits["target"]]
    outcome = Outcome.empty(*backlog.filtered)
    outcome.passed[backlog.rows] = passed
    outcome.passed_by_target[backlog.targets] = by_target
    return outcome._replace(found=found._replace(model=backlog.rows[found.model].astype(np.int32)))


def _backlog_of(pack: ProfilePack, block: SequenceBlock, survivors: Survivors) -> _Backlog:
    rows = np.flatnonzero(np.bincount(survivors.pairs.model))
    targets = np.flatnonzero(np.bincount(survivors.pairs.target))
    own = _sequences(block, targets)
    pairs = ModelTargetPairs.of(
        own, rows.searchsorted(survivors.pairs.model), targets.searchsorted(survivors.pairs.target)
    )
    no_counts = np.zeros((0, 3), np.int64)
    survivors = survivors._replace(pairs=pairs, passed=no_counts, passed_by_target=no_counts)
    models = [pack.models[row] for row in rows.tolist()]
    return _Backlog(models, own, survivors, rows, targets, (len(pack.nodes), len(block)))


def _sequences(block: SequenceBlock, targets: NDArray[np.intp]) -> SequenceBlock:
    """A block of these targets alone."""

    def gathered(data: memoryview, starts: NDArray[np.int64]) -> tuple[bytes, NDArray[np.int64]]:
        firsts = starts[targets]
        ends = starts[targets + 1]
        runs = [data[first:end] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True)]
        return b"".join(runs), ragged.offsets(ends - firsts)

    residues, starts = gathered(block.residues.data, block.starts)
    padded = np.frombuffer(residues + bytes(SEQUENCE_PADDING), np.uint8)
    return SequenceBlock(0, padded, starts, *gathered(memoryview(block.text), block.text_starts))

"""The steps that find the hits of some models in a shard. Hits travel as pickles, which the parent leaves closed."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from biolanes import flow
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.pipeline.sharding import backlog
from biolanes.protein.pipeline.sharding.shards import ShardHits, merged
from biolanes.protein.records import Comparison, Filters, Model, SequenceBlock


class Begun(NamedTuple):
    """What a step has made of one block."""

    hits: bytes  # a `ShardHits`
    backlogs: list[bytes]


class ShardSteps(NamedTuple):
    """`begin` and `clear` run in the workers, and `complete` in the parent."""

    filters: Filters
    alignments: bool

    def begin(self, models: list[Model], blocks: Iterable[SequenceBlock], patience: float) -> list[Begun]:
        """Search a shard. Hits that would take `patience` seconds to score in one block are left as backlogs."""
        if self.filters.seq_limit is not None:  # backlogs would gather all the hits' sequences in the parent
            found = run.compare_alone(models, _counted_from_0(blocks), self.filters, alignments=self.alignments)
            return [Begun(pickle.dumps(ShardHits.of(found)), [])]
        pack = ProfilePack(models)

        def begin_block(block: SequenceBlock) -> Begun:
            outcome, backlogs = backlog.search_or_defer(pack, block, self.filters, self.alignments, patience)
            hits = ShardHits.of_pack(outcome.found, outcome.passed, len(block), int(block.starts[-1]))
            return Begun(pickle.dumps(hits), backlogs)

        return list(map(begin_block, blocks))

    def clear(self, deferred: bytes) -> bytes:
        """A backlog's hits, as those of a shard with no targets of its own. It belongs just before its block."""
        outcome = backlog.clear(deferred, self.filters, self.alignments)
        return pickle.dumps(ShardHits.of_pack(outcome.found, outcome.passed, 0, 0))

    def complete(self, workers: flow.Processes, begun: list[Begun]) -> list[bytes]:
        """Have the workers clear the backlogs. Returns all the hits, in the order of the database."""
        deferred = [each for block in begun for each in block.backlogs]
        cleared = iter(list(workers.map(self.clear, deferred)) if deferred else ())
        return [hits for block in begun for hits in (*(next(cleared) for _ in block.backlogs), block.hits)]


def comparisons_of(models: list[Model], shards: Iterable[bytes]) -> list[Comparison]:
    """Open and merge what `ShardSteps.complete` gave for consecutive shards."""
    return list(merged(models, list(map(pickle.loads, shards))))


def _counted_from_0(blocks: Iterable[SequenceBlock]) -> Iterator[SequenceBlock]:
    first = 0
    for block in blocks:
        yield replace(block, first=first)
        first += len(block)
        del block  # before the next one is read

"""Models against a database, on many cores.

The database is taken in *slabs*, so that a large one is read from the disk once. For each slab and each group of
models, steps search the slab's shards. When a group has met the last slab, another step merges, ranks and reports its
hits. If the database is so small that it needs no shards, one step does both.
"""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

from biolanes import flow
from biolanes.errors import InputWarning
from biolanes.protein.options import Settings
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database
from biolanes.protein.pipeline.sharding.groups import Group, Queries
from biolanes.protein.pipeline.sharding.plan import Plan, seconds_for
from biolanes.protein.pipeline.sharding.shards import ShardHits, merged, pieces_at, read_shard
from biolanes.protein.pipeline.spill import SpillFile
from biolanes.protein.pipeline.tophits import Report, rank
from biolanes.protein.records import Comparison, Label, Model, SequenceBlock

T = TypeVar("T")

SLAB_BYTES = 1 << 29
LEAST_CUT_BYTES = 1 << 22
_BLOCK_RESIDUES = 8_000_000  # of what each worker holds at a time
_AHEAD_PER_WORKER = 8

Shard = tuple[int, int] | SequenceBlock
"""A span of the file's bytes, or else sequences that the parent has read."""


class _Slab(NamedTuple):
    """A part of the database that every group searches before any goes on."""

    whole: Shard
    residues: float
    later: float  # the residues that are known to follow

    def shards(self, cuts: list[float]) -> Iterator[Shard]:
        if isinstance(self.whole, SequenceBlock):
            return pieces_at(self.whole, cuts)
        start, end = self.whole
        return pairwise(start + round(cut * (end - start)) for cut in cuts)


class _Step(NamedTuple):
    group: Group
    shard: Shard


class _Progress(NamedTuple):
    """What the parent keeps of a step that is under way."""

    group: Group
    cells: int
    ends_slab: bool  # for this group
    in_last_slab: bool


class ShardedSearch(Generic[T]):
    """One pass of the queries over the database. `report` runs in the workers, on each group's rankings."""

    def __init__(
        self, queries: Queries, database: Database, settings: Settings, alignments: bool, report: Report[T]
    ) -> None:
        self._queries = queries
        self._database = database
        self._settings = settings
        self._alignments = alignments
        self._report = report
        self._under_way: deque[_Progress] = deque()

    def results(self, advance: run.Advance | None) -> Iterator[T]:
        """Run the search, and yield what `report` gives, in the order of the queries."""
        residues = self._database.expected_residues
        seconds = seconds_for(self._queries.nodes, residues, self._settings.filters)
        slabs = self._slabs()
        first = next(slabs)
        with flow.Processes(self.search, self.merge, self.search_and_report, seconds=seconds) as workers:
            plan = Plan(seconds, workers.count, self._settings.filters)
            whole = not (first.later or plan.needs_shards(self._queries.nodes, residues))
            groups = list(self._groups(plan, first.residues, whole))
            steps = self._steps(plan, groups, chain(iter([first]), slabs), whole)
            del first
            function = self.search_and_report if whole else self.search
            found = self._noted(workers.map(function, steps, ahead=_AHEAD_PER_WORKER * workers.count), advance)
            if whole:
                yield from chain.from_iterable(reported for _, reported in found)
            elif len(groups) == 1:
                (everything,) = self._by_group(found)
                yield from self._merged(*everything)
            else:
                yield from chain.from_iterable(workers.map(self.merge, self._by_group(found), ahead=2 * workers.count))

    def _slabs(self) -> Iterator[_Slab]:
        if (file := self._database.shared_file()) is not None:
            density = self._database.expected_residues / file.size
            for start in range(0, file.size, SLAB_BYTES):
                end = min(start + SLAB_BYTES, file.size)
                yield _Slab((start, end), density * (end - start), density * (file.size - end))
            return
        blocks = iter(self._database)
        block: SequenceBlock | None = next(blocks, run.NO_TARGETS)
        while block is not None:
            following = next(blocks, None)
            yield _Slab(block, int(block.starts[-1]), 0 if following is None else int(following.starts[-1]) + 1)
            block = following

    def _groups(self, plan: Plan, residues: float, whole: bool) -> Iterator[Group]:
        left = self._queries.nodes
        start = 0
        while start < self._queries.end:
            nodes = plan.nodes(left * self._database.expected_residues, residues, whole=whole)
            yield (group := self._queries.group(start, nodes))
            left -= group.nodes
            start = group.end

    def _steps(self, plan: Plan, groups: list[Group], slabs: Iterable[_Slab], whole: bool) -> Iterator[_Step]:
        for slab in slabs:
            left = self._queries.nodes
            for group in groups:
                left -= group.nodes
                later = left * slab.residues + self._queries.nodes * slab.later
                shards = [slab.whole] if whole else list(slab.shards(plan.cuts(group.nodes, slab.residues, later)))
                cells = int(group.nodes * slab.residues / len(shards))
                for number, shard in enumerate(shards, 1):
                    self._under_way.append(_Progress(group, cells, number == len(shards), not slab.later))
                    yield _Step(group, shard)

    def _noted(
        self, outcomes: Iterable[tuple[Any, list[InputWarning]]], advance: run.Advance | None
    ) -> Iterator[tuple[_Progress, Any]]:
        """Give the steps' warnings and their progress, in order, and pass their results on."""
        for result, repairs in outcomes:
            progress = self._under_way.popleft()
            for warning in repairs:
                self._database.warn(warning)
            if advance:
                advance(progress.cells)
            yield progress, result

    def _by_group(self, found: Iterable[tuple[_Progress, bytes]]) -> Iterator[tuple[Group, list[bytes]]]:
        limit = self._settings.filters.seq_limit
        return _all_by_group(found) if limit is None else self._best_by_group(found, limit)

    def _best_by_group(
        self, found: Iterable[tuple[_Progress, bytes]], limit: int
    ) -> Iterator[tuple[Group, list[bytes]]]:
        """`_all_by_group`, but the shards so far are replaced by their best hits whenever they have grown enough."""
        from biolanes.protein.pipeline.shortlist import Shortlist

        held: dict[int, list[bytes]] = {}
        for (group, _, ends_slab, in_last_slab), hits in found:
            shards = held.setdefault(group.start, [])
            shards.append(hits)
            if ends_slab and in_last_slab:
                yield group, held.pop(group.start)
            elif sum(map(len, shards)) > 2 * len(shards[0]) + LEAST_CUT_BYTES:
                comparisons = merged(self._queries.load(group), list(map(pickle.loads, shards)))
                shards[:] = [pickle.dumps(ShardHits.of([Shortlist.cut(each, limit) for each in comparisons]))]

    def search(self, step: _Step) -> tuple[bytes, list[InputWarning]]:
        """The hits in a shard. They are pickled here, so that the parent need not take them apart."""
        repairs: list[InputWarning] = []
        return pickle.dumps(ShardHits.of(self._compare(step, repairs))), repairs

    def merge(self, found: tuple[Group, list[bytes]]) -> list[T]:
        return list(self._merged(*found))

    def search_and_report(self, step: _Step) -> tuple[list[T], list[InputWarning]]:
        repairs: list[InputWarning] = []
        return list(self._reported(step.group, self._compare(step, repairs))), repairs

    def _compare(self, step: _Step, repairs: list[InputWarning]) -> list[Comparison]:
        models: list[Model] = self._queries.load(step.group)
        if not models:
            return []
        database = self._database
        blocks: Iterable[SequenceBlock]
        if isinstance(step.shard, SequenceBlock):
            blocks = [replace(step.shard, first=0)]
        else:
            assert database.file is not None
            arguments = database.alphabet, database.format, _BLOCK_RESIDUES, repairs.append
            blocks = read_shard(database.file, step.shard, *arguments)
        return run.compare_alone(models, blocks, self._settings.filters, alignments=self._alignments)

    def _merged(self, group: Group, shards: list[bytes]) -> Iterable[T]:
        return self._reported(group, list(merged(self._queries.load(group), list(map(pickle.loads, shards)))))

    def _reported(self, group: Group, comparisons: list[Comparison]) -> Iterable[T]:
        sequences: Sequence[Label | None] = self._queries.sequences(group) or [None] * len(comparisons)
        rankings = [rank(each, self._settings, label) for each, label in zip(comparisons, sequences, strict=True)]
        return self._report(rankings, not group.start) if rankings else ()


def _all_by_group(found: Iterable[tuple[_Progress, bytes]]) -> Iterator[tuple[Group, list[bytes]]]:
    """Each group with its hits in all the shards, as soon as it has met the last."""
    earlier: SpillFile[list[bytes]] = SpillFile()
    shards = []
    with closing(earlier):
        for (group, _, ends_slab, in_last_slab), hits in found:
            shards.append(hits)
            if ends_slab and in_last_slab:
                yield group, list(chain(*earlier.take(group.start), shards))
            elif ends_slab:
                earlier.put(group.start, shards)
            if ends_slab:
                shards = []

"""Models against a database, on many cores.

For each slab and each group of models, steps search the slab's shards. When a group has met the last slab, another step
merges, ranks and reports its hits. A step that finds all of its group's hits does that itself.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from biolanes import flow
from biolanes.errors import InputWarning
from biolanes.protein.options import Settings
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database
from biolanes.protein.pipeline.sharding.groups import Group, Queries
from biolanes.protein.pipeline.sharding.plan import Plan, seconds_for
from biolanes.protein.pipeline.sharding.shards import ShardHits
from biolanes.protein.pipeline.sharding.slabs import Shard, Slab, Slabs
from biolanes.protein.pipeline.sharding.steps import Begun, ShardSteps, comparisons_of
from biolanes.protein.pipeline.spill import SpillFile
from biolanes.protein.pipeline.tophits import Report, rank
from biolanes.protein.records import Label, Model

T = TypeVar("T")

LEAST_CUT_BYTES = 1 << 22
_AHEAD_PER_WORKER = 8


class _Step(NamedTuple):
    group: Group
    cells: int
    patience: float  # as for `ShardSteps.begin`
    ends_slab: bool  # whether it is its group's last step in the slab
    in_last_slab: bool
    is_whole: bool  # whether its shard is the whole database


class _Searched(NamedTuple):
    """The hits of one step, or of a group's steps up to that one. Or else what `report` has made of them."""

    step: _Step
    shards: list[bytes]
    reported: list[Any]
    repairs: list[InputWarning]


class ShardedSearch(Generic[T]):
    """One pass of the queries over the database. `report` runs in the workers, on each group's rankings."""

    def __init__(
        self, queries: Queries, database: Database, settings: Settings, alignments: bool, report: Report[T]
    ) -> None:
        self._queries = queries
        self._database = database
        self._settings = settings
        self._report = report
        self._shard_steps = ShardSteps(settings.filters, alignments)
        seconds = seconds_for(queries.nodes, database.expected_residues, settings.filters)
        self._workers = flow.Processes(self.search, self._shard_steps.clear, self.merge, seconds=seconds)
        self._plan = Plan(seconds, self._workers.count, settings.filters)
        self._slabs = Slabs(database, by_workers=not self._plan.parses_once(queries.nodes, database.expected_residues))

    def results(self, advance: run.Advance | None) -> Iterator[T]:
        """Run the search, and yield what `report` gives, in the order of the queries."""
        slabs = iter(self._slabs)
        first = next(slabs)
        groups = list(self._groups(first.residues))
        steps = self._steps(groups, chain([first], slabs))
        # Each waiting step of a lone group may hold a block of its own.
        ahead = min(1 + len(groups), _AHEAD_PER_WORKER) if self._slabs.is_parsed else _AHEAD_PER_WORKER
        with self._workers as workers:
            searched = workers.lead(self._lead, steps, ahead=ahead * workers.count, name="search")
            by_group = self._by_group(self._noted(searched, advance))
            if len(groups) == 1:  # here the report has all the threads
                (found,) = by_group
                yield from found.reported
                yield from self._reported(groups[0], self._queries.load(groups[0]), found.shards)
            else:
                reported = workers.lead(self._conclude, by_group, ahead=2 * workers.count, name="merge")
                yield from chain.from_iterable(reported)

    def _groups(self, residues: float) -> Iterator[Group]:
        """The groups, for slabs of so many residues."""
        left = self._queries.nodes
        start = 0
        while start < self._queries.end:
            nodes = self._plan.nodes(left * self._database.expected_residues, residues, parsed=self._slabs.is_parsed)
            yield (group := self._queries.group(start, nodes))
            left -= group.nodes
            start = group.end

    def _steps(self, groups: list[Group], slabs: Iterable[Slab]) -> Iterator[tuple[_Step, Shard]]:
        for number, slab in enumerate(slabs):
            left = self._queries.nodes
            for group in groups:
                left -= group.nodes
                later = left * slab.residues + self._queries.nodes * slab.later
                shards = slab.shards(self._plan.cuts(group.nodes, slab.residues, later))
                cells = int(group.nodes * slab.residues / len(shards))
                is_whole = len(shards) == 1 and not (number or slab.later)
                for following, shard in zip(reversed(range(len(shards))), shards, strict=True):
                    patience = self._plan.patience((later + (following + 1) * cells) / slab.blocks_in(len(shards)))
                    yield _Step(group, cells, patience, not following, not slab.later, is_whole), shard

    def _lead(self, task: tuple[_Step, Shard]) -> _Searched:
        """In the parent: see one step through, with its backlogs."""
        begun, reported, repairs = self._workers.call(self.search, task)
        return _Searched(task[0], self._shard_steps.complete(self._workers, begun), reported, repairs)

    def _noted(self, searched: Iterable[_Searched], advance: run.Advance | None) -> Iterator[_Searched]:
        """Give the steps' warnings and their progress, in order, and pass their results on."""
        for each in searched:
            for warning in each.repairs:
                self._database.warn(warning)
            if advance:
                advance(each.step.cells)
            yield each

    def _by_group(self, searched: Iterable[_Searched]) -> Iterator[_Searched]:
        """Each group with its hits in all the shards, as soon as it has met the last."""
        is_limited = self._settings.filters.seq_limit is not None
        earlier: SpillFile[list[bytes]] = SpillFile()
        shards: list[bytes] = []
        with closing(earlier):
            for each in searched:
                step = each.step
                shards += each.shards
                if step.ends_slab and (is_limited or step.in_last_slab):
                    shards = list(chain(*earlier.take(step.group.start), shards))
                if step.ends_slab and step.in_last_slab:
                    yield each._replace(shards=shards)
                    shards = []
                    continue
                if is_limited:
                    shards = self._shortened(step.group, shards)
                if step.ends_slab:
                    earlier.put(step.group.start, shards)
                    shards = []

    def _shortened(self, group: Group, shards: list[bytes]) -> list[bytes]:
        """The shards or, if they have grown enough, one with only their best hits."""
        from biolanes.protein.pipeline.shortlist import Shortlist

        limit = self._settings.filters.seq_limit
        if not (limit and shards and sum(map(len, shards)) > 2 * len(shards[0]) + LEAST_CUT_BYTES):
            return shards
        comparisons = comparisons_of(self._queries.load(group), shards)
        return [pickle.dumps(ShardHits.of([Shortlist.cut(each, limit) for each in comparisons]))]

    def _conclude(self, found: _Searched) -> list[T]:
        """In the parent: have a worker report a group, unless one has."""
        return self._workers.call(self.merge, (found.step.group, found.shards)) if found.shards else found.reported

    def search(self, task: tuple[_Step, Shard]) -> tuple[list[Begun], list[T], list[InputWarning]]:
        """The hits in a shard or, if they are all the group's, their report; and the warnings about its records."""
        step, shard = task
        repairs: list[InputWarning] = []
        if not (models := self._queries.load(step.group)):
            return [], [], repairs
        begun = self._shard_steps.begin(models, self._slabs.blocks(shard, repairs.append), step.patience)
        if not step.is_whole or any(block.backlogs for block in begun):
            return begun, [], repairs
        return [], list(self._reported(step.group, models, [block.hits for block in begun])), repairs

    def merge(self, found: tuple[Group, list[bytes]]) -> list[T]:
        group, shards = found
        return list(self._reported(group, self._queries.load(group), shards))

    def _reported(self, group: Group, models: list[Model], shards: list[bytes]) -> Iterable[T]:
        if not shards:
            return ()
        comparisons = comparisons_of(models, shards)
        sequences: Sequence[Label | None] = self._queries.sequences(group) or [None] * len(models)
        rankings = [rank(each, self._settings, label) for each, label in zip(comparisons, sequences, strict=True)]
        return self._report(rankings, not group.start)

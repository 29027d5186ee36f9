"""Sequences against a library of models, on many cores.

Steps search a shard of the queries with each group of models, and sort their hits into *bins* of consecutive queries.
When a shard has met the last group, a step for each bin merges, ranks and reports its hits.
"""

import pickle
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from biolanes import flow, ragged
from biolanes.protein.options import Settings
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.cascade import Outcome
from biolanes.protein.pipeline.database import Database
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.pipeline.sharding import backlog
from biolanes.protein.pipeline.sharding.plan import Plan, seconds_for
from biolanes.protein.pipeline.sharding.shards import piece_of, table_of
from biolanes.protein.pipeline.sharding.slabs import Shard, Slabs
from biolanes.protein.pipeline.tophits import QUERIES_AT_ONCE, Report, rank_scan
from biolanes.protein.records import COLUMN, DOMAIN, HIT, ScanResult, SequenceBlock

T = TypeVar("T")

_LEAST_QUERIES = 16  # in a bin
_AHEAD_PER_WORKER = 8
_PASSED = np.dtype(np.uint16)  # It can count all the models of a group.
_TABLES = (_PASSED, np.dtype(np.int64), HIT, DOMAIN, COLUMN)  # those of `_binned`

_Binned = list[bytes]
"""Each bin's tables, as a pickle that the parent leaves closed."""


class _Step(NamedTuple):
    models: range  # of the library
    bins: list[int]  # where each starts in the shard, and where the last ends
    patience: float  # as for `backlog.search_or_defer`


class _Bin(NamedTuple):
    queries: SequenceBlock
    found: list[bytes]  # what each step found in these queries


class ShardedScan(Generic[T]):
    """One scan of the queries with the whole library. `report` runs in the workers, on each bin's rankings."""

    def __init__(
        self, library: run.ModelSource, queries: Database, settings: Settings, alignments: bool, report: Report[T]
    ) -> None:
        self._library = library
        self._settings = settings
        self._alignments = alignments
        self._report = report
        self._before = ragged.offsets(library.nodes)
        self._nodes = int(self._before[-1])
        seconds = seconds_for(self._nodes, queries.expected_residues, settings.filters)
        self._workers = flow.Processes(self.scan, self.clear, self.merge, seconds=seconds)
        self._plan = Plan(seconds, self._workers.count, settings.filters)
        self._slabs = Slabs(queries, by_workers=False)

    def results(self, advance: run.Advance | None) -> Iterator[T]:
        """Run the scan, and yield what `report` gives, in the order of the queries."""
        with self._workers as workers:
            scanned = workers.lead(self._lead, self._steps(), ahead=_AHEAD_PER_WORKER * workers.count, name="scan")
            yield from chain.from_iterable(
                workers.map(self.merge, self._bins(scanned, advance), ahead=2 * workers.count)
            )

    def _shards(self) -> Iterator[tuple[Shard, SequenceBlock, float]]:
        """The shards of the queries, each with its sequences and the residues that are expected after it."""
        for slab in self._slabs:
            later = slab.residues + slab.later
            nodes = min(self._plan.nodes(self._nodes * later, slab.residues, parsed=True), self._nodes)
            after = (self._nodes - nodes) * slab.residues / 2 + self._nodes * slab.later
            for shard in slab.shards(self._plan.cuts(nodes, slab.residues, after)):
                block = self._slabs.block(shard)
                later -= int(block.starts[-1])
                yield shard, block, later

    def _steps(self) -> Iterator[tuple[_Step, Shard, SequenceBlock]]:
        for shard, block, later in self._shards():
            residues = int(block.starts[-1])
            size = min(max(len(block) // self._plan.workers, _LEAST_QUERIES), QUERIES_AT_ONCE)
            bins = [*range(0, len(block), size), len(block)]
            start = 0
            while (done := int(self._before[start])) < self._nodes:
                left = (self._nodes - done) * residues + self._nodes * later
                nodes = self._plan.nodes(left, residues, parsed=True)
                end = int(self._before.searchsorted(min(done + nodes, self._nodes)))
                yield _Step(range(start, end), bins, self._plan.patience(left)), shard, block
                start = end

    def _lead(self, task: tuple[_Step, Shard, SequenceBlock]) -> tuple[_Step, SequenceBlock, list[_Binned]]:
        """In the parent: see one step through, with its backlogs."""
        step, shard, block = task
        binned, backlogs = self._workers.call(self.scan, (step, shard))
        cleared = self._workers.map(self.clear, [(step, each) for each in backlogs]) if backlogs else ()
        return step, block, [binned, *cleared]

    def _bins(
        self, scanned: Iterable[tuple[_Step, SequenceBlock, list[_Binned]]], advance: run.Advance | None
    ) -> Iterator[_Bin]:
        by_step: list[_Binned] = []
        for (models, bins, _), block, found in scanned:
            by_step += found
            if advance:
                advance(int(self._before[models.stop] - self._before[models.start]) * int(block.starts[-1]))
            if models.stop == len(self._library.nodes):
                for number, (start, end) in enumerate(pairwise(bins)):
                    yield _Bin(piece_of(block, start, end), [binned[number] for binned in by_step])
                by_step = []

    def scan(self, task: tuple[_Step, Shard]) -> tuple[_Binned, list[bytes]]:
        """The hits of a group of models in a shard, and the backlogs."""
        step, shard = task
        pack = ProfilePack(self._library.load(step.models))
        block = self._slabs.block(shard)
        outcome, backlogs = backlog.search_or_defer(
            pack, block, self._settings.filters, self._alignments, step.patience
        )
        return _binned(outcome, step), backlogs

    def clear(self, task: tuple[_Step, bytes]) -> _Binned:
        step, deferred = task
        return _binned(backlog.clear(deferred, self._settings.filters, self._alignments), step)

    def merge(self, bin: _Bin) -> list[T]:
        tables = zip(*map(pickle.loads, bin.found), strict=True)
        passed, sequence, hits, domains, columns = map(table_of, tables, _TABLES)
        totals = passed.reshape(len(bin.found), -1, 4).sum(axis=0, dtype=np.int64)
        places = sorted(set(hits["target"].tolist()))
        models = dict(zip(places, self._library.load(places), strict=True))
        size = len(self._library.nodes), self._nodes
        found = ScanResult(bin.queries, size, totals, models, sequence, hits, domains, columns)
        return list(self._report(list(rank_scan(found, self._settings)), not bin.queries.first))


def _binned(outcome: Outcome, step: _Step) -> _Binned:
    """For each bin: its filter counts, and the tables of `ScanResult`, whose sequences count from the bin's first."""
    found = outcome.found
    bins = step.bins
    order = found.hits["target"].argsort(kind="stable")
    hits = found.hits[order]
    sequence = hits["target"].copy()
    hits["target"] = step.models.start + found.model[order]
    by_hit = ragged.offsets(found.hits["domains"])
    by_domain = ragged.offsets(found.domains["columns"] * bool(len(found.columns)))
    domains = found.domains[ragged.ranges(by_hit[order], by_hit[order + 1])]
    first_columns = by_domain[by_hit[order]]
    last_columns = by_domain[by_hit[order + 1]]
    columns = found.columns.take(ragged.ranges(first_columns, last_columns))
    hit_bounds = sequence.searchsorted(bins)
    sequence -= np.repeat(bins[:-1], np.diff(hit_bounds))
    tables = (
        (outcome.passed_by_target.astype(_PASSED), np.array(bins) * 4 * _PASSED.itemsize),
        (sequence, hit_bounds * sequence.itemsize),
        (hits, hit_bounds * HIT.itemsize),
        (domains, ragged.offsets(hits["domains"])[hit_bounds] * DOMAIN.itemsize),
        (columns, ragged.offsets(last_columns - first_columns)[hit_bounds] * COLUMN.itemsize),
    )
    pieces = (_cut(table.tobytes(), bounds.tolist()) for table, bounds in tables)
    return list(map(pickle.dumps, zip(*pieces, strict=True)))


def _cut(data: bytes, bounds: list[int]) -> list[bytes]:
    return [data[start:end] for start, end in pairwise(bounds)]

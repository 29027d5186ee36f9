"""Sequences against a library of models, on many cores.

Steps search a piece of the queries with each group of models, and sort their hits into *bins* of consecutive queries.
When a piece has met the last group, a step for each bin merges, ranks and reports its hits.
"""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from biolanes import flow, ragged
from biolanes.protein.options import Settings
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database
from biolanes.protein.pipeline.sharding.plan import Plan, seconds_for
from biolanes.protein.pipeline.sharding.shards import piece_of, pieces_at, table_of
from biolanes.protein.pipeline.tophits import QUERIES_AT_ONCE, Report, rank_scan
from biolanes.protein.records import COLUMN, DOMAIN, HIT, ScanResult, SequenceBlock

T = TypeVar("T")

_LEAST_QUERIES = 16  # in a bin
_AHEAD_PER_WORKER = 8
_PASSED = np.dtype(np.uint16)  # a group has fewer models than this can count
_TABLES = (_PASSED, np.dtype(np.int64), HIT, DOMAIN, COLUMN)  # those of `_binned`


class _Step(NamedTuple):
    models: slice  # of the library
    piece: SequenceBlock
    bins: list[int]  # where each starts in the piece, and where the last ends


class _Bin(NamedTuple):
    queries: SequenceBlock
    found: list[bytes]  # by each group of models


class ShardedScan(Generic[T]):
    """One scan of the queries with the whole library. `report` runs in the workers, on each bin's rankings."""

    def __init__(
        self, library: run.ModelSource, queries: Database, settings: Settings, alignments: bool, report: Report[T]
    ) -> None:
        self._library = library
        self._queries = queries
        self._settings = settings
        self._alignments = alignments
        self._report = report
        self._before = ragged.offsets(library.nodes)
        self._nodes = int(self._before[-1])
        self._under_way: deque[_Step] = deque()

    def results(self, advance: run.Advance | None) -> Iterator[T]:
        """Run the scan, and yield what `report` gives, in the order of the queries."""
        seconds = seconds_for(self._nodes, self._queries.expected_residues, self._settings.filters)
        with flow.Processes(self.scan, self.merge, seconds=seconds) as workers:
            steps = self._steps(Plan(seconds, workers.count, self._settings.filters))
            bins = self._bins(workers.map(self.scan, steps, ahead=_AHEAD_PER_WORKER * workers.count), advance)
            yield from chain.from_iterable(workers.map(self.merge, bins, ahead=2 * workers.count))

    def _pieces(self, plan: Plan) -> Iterator[tuple[SequenceBlock, float]]:
        """The pieces of the queries, each with the residues that are expected after it."""
        read = 0
        for block in self._queries:
            residues = int(block.starts[-1])
            later = max(self._queries.expected_residues - read - residues, 0)
            nodes = min(plan.nodes(self._nodes * (residues + later), residues, whole=False), self._nodes)
            cuts = plan.cuts(nodes, residues, (self._nodes - nodes) * residues / 2 + self._nodes * later)
            for piece in pieces_at(block, cuts):
                read += int(piece.starts[-1])
                yield piece, max(self._queries.expected_residues - read, 0)

    def _steps(self, plan: Plan) -> Iterator[_Step]:
        for piece, later in self._pieces(plan):
            residues = int(piece.starts[-1])
            size = min(max(len(piece) // plan.workers, _LEAST_QUERIES), QUERIES_AT_ONCE)
            bins = [*range(0, len(piece), size), len(piece)]
            start = 0
            while (done := int(self._before[start])) < self._nodes:
                nodes = plan.nodes((self._nodes - done) * residues + self._nodes * later, residues, whole=True)
                end = int(self._before.searchsorted(min(done + nodes, self._nodes)))
                self._under_way.append(step := _Step(slice(start, end), piece, bins))
                yield step
                start = end

    def _bins(self, found: Iterable[list[bytes]], advance: run.Advance | None) -> Iterator[_Bin]:
        by_group = []
        for binned in found:
            models, piece, bins = self._under_way.popleft()
            by_group.append(binned)
            if advance:
                advance(int(self._library.nodes[models].sum()) * int(piece.starts[-1]))
            if models.stop == len(self._library.nodes):
                for number, (start, end) in enumerate(pairwise(bins)):
                    yield _Bin(piece_of(piece, start, end), [binned[number] for binned in by_group])
                by_group = []

    def scan(self, step: _Step) -> list[bytes]:
        """The hits of each bin. They are pickled here, so that the parent need not take them apart."""
        places = np.arange(step.models.start, step.models.stop)
        with flow.Runtime(threads=1) as alone:
            arguments = self._library, places, step.piece, self._settings.filters, alone
            found = run.scan_library(*arguments, alignments=self._alignments)
        return list(map(pickle.dumps, _binned(found, step.bins)))

    def merge(self, bin: _Bin) -> list[T]:
        tables = zip(*map(pickle.loads, bin.found), strict=True)
        passed, sequence, hits, domains, columns = map(table_of, tables, _TABLES)
        totals = passed.reshape(len(bin.found), -1, 4).sum(axis=0, dtype=np.int64)
        places = sorted(set(hits["target"].tolist()))
        models = dict(zip(places, self._library.load(places), strict=True))
        size = len(self._library.nodes), self._nodes
        found = ScanResult(bin.queries, size, totals, models, sequence, hits, domains, columns)
        return list(self._report(list(rank_scan(found, self._settings)), not bin.queries.first))


def _binned(found: ScanResult, bins: list[int]) -> Iterator[tuple[bytes, ...]]:
    """For each bin: its filter counts, and the tables of its hits, whose sequences count from the bin's first."""
    order = found.sequence.argsort(kind="stable")
    sequence = found.sequence[order].astype(np.int64)
    by_hit = ragged.offsets(found.hits["domains"])
    by_domain = ragged.offsets(found.domains["columns"] * bool(len(found.columns)))
    hits = found.hits[order]
    domains = found.domains[ragged.ranges(by_hit[order], by_hit[order + 1])]
    first_columns = by_domain[by_hit[order]]
    last_columns = by_domain[by_hit[order + 1]]
    columns = found.columns.take(ragged.ranges(first_columns, last_columns))
    hit_bounds = sequence.searchsorted(bins)
    sequence -= np.repeat(bins[:-1], np.diff(hit_bounds))
    tables = (
        (found.passed.astype(_PASSED), np.array(bins) * 4 * _PASSED.itemsize),
        (sequence, hit_bounds * sequence.itemsize),
        (hits, hit_bounds * HIT.itemsize),
        (domains, ragged.offsets(hits["domains"])[hit_bounds] * DOMAIN.itemsize),
        (columns, ragged.offsets(last_columns - first_columns)[hit_bounds] * COLUMN.itemsize),
    )
    return zip(*(_cut(table.tobytes(), bounds.tolist()) for table, bounds in tables), strict=True)


def _cut(data: bytes, bounds: list[int]) -> list[bytes]:
    return [data[start:end] for start, end in pairwise(bounds)]

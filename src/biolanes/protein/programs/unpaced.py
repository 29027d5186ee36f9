"""jackhmmer on many cores, for a database in memory: each query goes through its rounds without waiting for the others.

One query can take a hundred times as long as the next. So a thread of the parent leads each query, and gives the
workers its steps: to build a model, to search each shard with it, and to rank the hits. A round that looks costly gets
many shards. The parent passes rounds on as bytes.
"""

import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from biolanes import flow
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.pipeline.domains import SECONDS_PER_CELL
from biolanes.protein.pipeline.sharding.plan import seconds_for
from biolanes.protein.pipeline.sharding.shards import ShardHits, merged, piece_of
from biolanes.protein.pipeline.tophits import rank
from biolanes.protein.programs.hmmbuild import SECONDS_PER_COLUMN
from biolanes.protein.programs.phmmer import Advance, SequenceSearch
from biolanes.protein.programs.rounds import RoundsReport, round_of
from biolanes.protein.records import Model

T = TypeVar("T")

_QUERIES_PER_WORKER = 8
_STEPS_PER_WORKER = 20
_LEAST_SECONDS = 0.06  # of a step
_PASSES_PER_HIT = 4  # Forward, Backward, sampling and alignment each take about as long


class _Next(NamedTuple):
    """A query's next round."""

    model: Model
    seconds: float  # an estimate of its search


class _Shard(NamedTuple):
    model: Model
    block: int
    start: float  # as shares of the block's residues
    end: float


class _Searched(NamedTuple):
    query: int
    model: Model
    shards: list[bytes]  # each one's `ShardHits`
    last: bytes | None  # the `Round` before


class UnpacedRounds(Generic[T]):
    """One run of jackhmmer. `report` runs in the workers."""

    def __init__(self, search: SequenceSearch, max_rounds: int, report: RoundsReport[T]) -> None:
        self._search = search
        self._max_rounds = max_rounds
        self._report = report
        self._blocks = list(search.database) or [run.NO_TARGETS]
        self._residues = sum(int(block.starts[-1]) for block in self._blocks)

    def results(self, advance: Advance) -> Iterator[T]:
        """Yield what `report` makes of each query, in order."""
        queries = self._search.queries
        nodes = self._search.nodes
        seconds = self._max_rounds * (self._filtering(nodes) + SECONDS_PER_COLUMN * nodes)
        with flow.Processes(self.begin, self.search, self.conclude, self.report, seconds=seconds) as workers:
            step = max(seconds / (_STEPS_PER_WORKER * workers.count), _LEAST_SECONDS)
            # The longest of each run of queries start first, so that the job does not end with a wait for one of them.
            size = _QUERIES_PER_WORKER * workers.count
            order = sorted(range(len(queries)), key=lambda number: (number // size, -len(queries[number].residues)))
            waiting = {}
            due = 0
            with closing(workers.lead(partial(self._lead, workers, step), order, ahead=size)) as results:
                for number, result in zip(order, results, strict=True):
                    waiting[number] = result
                    if advance:
                        advance(self._max_rounds * len(queries[number].residues) * self._residues)
                    while due in waiting:
                        yield from waiting.pop(due)
                        due += 1

    def _filtering(self, nodes: int) -> float:
        return seconds_for(nodes, self._residues, self._search.settings.filters)

    def _lead(self, workers: flow.Processes, step_seconds: float, query: int) -> list[T]:
        """In the parent: take one query through its rounds."""

        def call(function: Callable[[Any], Any], item: Any) -> Any:
            (result,) = workers.map(function, [item])
            return result

        rounds: list[bytes] = []
        following: _Next | None = call(self.begin, query)
        while following is not None:
            shards = list(workers.map(self.search, self._shards(following, step_seconds), ahead=4 * workers.count))
            last = rounds[-1] if rounds else None
            ended, following = call(self.conclude, _Searched(query, following.model, shards, last))
            rounds.append(ended)
        results: list[T] = call(self.report, (query, rounds))
        return results

    def _shards(self, following: _Next, step_seconds: float) -> Iterator[_Shard]:
        for number, block in enumerate(self._blocks):
            count = math.ceil(following.seconds / step_seconds * (block.starts[-1] + 1) / (self._residues + 1))
            count = max(min(count, len(block)), 1)
            yield from (_Shard(following.model, number, part / count, (part + 1) / count) for part in range(count))

    def begin(self, query: int) -> _Next:
        (model,) = self._search.first_models([self._search.queries[query]])
        return _Next(model, self._filtering(model.nodes) + _PASSES_PER_HIT * SECONDS_PER_CELL * model.nodes**2)

    def search(self, shard: _Shard) -> bytes:
        block = self._blocks[shard.block]
        start, end = block.starts.searchsorted([shard.start * block.starts[-1], shard.end * block.starts[-1]])
        piece = replace(piece_of(block, start, len(block) if shard.end == 1 else end), first=0)
        found = run.compare_alone([shard.model], [piece], self._search.settings.filters, alignments=True)
        return pickle.dumps(ShardHits.of(found))

    def conclude(self, searched: _Searched) -> tuple[bytes, _Next | None]:
        """The round, and the next one unless this was the last."""
        search = self._search
        query = search.queries[searched.query]
        (found,) = merged([searched.model], list(map(pickle.loads, searched.shards)))
        last = pickle.loads(searched.last) if searched.last else None
        ended = round_of(query, rank(found, search.settings, query.label), last)
        if ended.converged or ended.number == self._max_rounds:
            return pickle.dumps(ended), None
        (model,) = calibrate([ended.next_model(search.builder_options)], search.builder_options.calibration)
        hits = _PASSES_PER_HIT * SECONDS_PER_CELL * model.nodes * int(found.hits["length"].sum())
        return pickle.dumps(ended), _Next(model, self._filtering(model.nodes) + hits)

    def report(self, ended: tuple[int, list[bytes]]) -> list[T]:
        query, rounds = ended
        return list(self._report(list(map(pickle.loads, rounds)), not query))

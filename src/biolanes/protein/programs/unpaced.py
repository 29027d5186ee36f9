"""jackhmmer on many cores, for a database in memory: each query goes through its rounds without waiting for the others.

One query can take a hundred times as long as the next. So a thread of the parent leads each query, and gives the
workers its steps: to build a model, to search each shard with it, to clear the backlogs, and to rank the hits. The
parent passes rounds on as bytes.

A job that started a costly query last would end by waiting for that query's rounds, one after another. So a run of
queries first takes one round each, and those with the most hits then go on first.
"""

import pickle
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from biolanes import flow
from biolanes.protein.builder.batches import SECONDS_PER_COLUMN
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.pipeline.sharding.plan import seconds_for
from biolanes.protein.pipeline.sharding.slabs import Shard, Slabs
from biolanes.protein.pipeline.sharding.steps import Begun, ShardSteps, comparisons_of
from biolanes.protein.pipeline.tophits import rank
from biolanes.protein.programs.phmmer import Advance, SequenceSearch
from biolanes.protein.programs.rounds import RoundsReport, round_of
from biolanes.protein.records import Model

T = TypeVar("T")

_QUERIES_PER_WORKER = 8  # in a run of queries that take their first round before any goes on
_STEPS_PER_WORKER = 20
_LEAST_SECONDS = 0.06  # of a step


class _History(NamedTuple):
    """How far a query has come."""

    query: int
    rounds: list[bytes]  # each a `Round`
    model: Model | None  # for the next round, or None if the query has had its last
    cells: int  # the nodes times residues of the last round's hits


class UnpacedRounds(Generic[T]):
    """One run of jackhmmer. `report` runs in the workers."""

    def __init__(self, search: SequenceSearch, max_rounds: int, report: RoundsReport[T]) -> None:
        self._search = search
        self._max_rounds = max_rounds
        self._report = report
        self._slabs = Slabs(search.database, by_workers=False)
        self._residues = int(search.database.expected_residues)
        self._shard_steps = ShardSteps(search.settings.filters, True)
        filtering = seconds_for(search.nodes, self._residues, search.settings.filters)
        seconds = max_rounds * (filtering + SECONDS_PER_COLUMN * search.nodes)
        steps = self.begin, self.search, self._shard_steps.clear, self.conclude, self.report
        self._workers = flow.Processes(*steps, seconds=seconds)
        self._step_seconds = max(seconds / (_STEPS_PER_WORKER * self._workers.count), _LEAST_SECONDS)

    def results(self, advance: Advance) -> Iterator[T]:
        """Yield what `report` makes of each query, in order."""
        size = _QUERIES_PER_WORKER * self._workers.count
        waiting = {}
        due = 0
        with (
            self._workers as workers,
            closing(workers.lead(self._later_rounds, self._first_rounds(size), ahead=size, name="query")) as ended,
        ):
            for query, results in ended:
                waiting[query] = results
                if advance:
                    advance(self._max_rounds * self._length(query) * self._residues)
                while due in waiting:
                    yield from waiting.pop(due)
                    due += 1

    def _length(self, query: int) -> int:
        return len(self._search.queries[query].residues)

    def _first_rounds(self, size: int) -> Iterator[_History]:
        """Each query after one round, in runs of so many, and in each run the costliest first."""
        queries = range(len(self._search.queries))
        for first in queries[::size]:
            longest_first = sorted(queries[first : first + size], key=self._length, reverse=True)
            begun = self._workers.lead(self._first_round, longest_first, ahead=size, name="first round")
            yield from sorted(begun, key=lambda history: history.cells, reverse=True)

    def _first_round(self, query: int) -> _History:
        return self._next_round(_History(query, [], self._workers.call(self.begin, query), 0))

    def _later_rounds(self, history: _History) -> tuple[int, list[T]]:
        while history.model is not None:
            history = self._next_round(history)
        return history.query, self._workers.call(self.report, history)

    def _next_round(self, history: _History) -> _History:
        model = history.model
        assert model is not None
        searched = self._workers.lead(partial(self._lead_shard, model), self._shards(model.nodes), name="search")
        shards = list(chain.from_iterable(searched))
        ended = self._workers.call(self.conclude, (history._replace(rounds=history.rounds[-1:]), shards))
        return ended._replace(rounds=history.rounds + ended.rounds)

    def _shards(self, nodes: int) -> Iterator[Shard]:
        for slab in self._slabs:
            count = max(round(seconds_for(nodes, slab.residues, self._search.settings.filters) / self._step_seconds), 1)
            yield from slab.shards(part / count for part in range(count + 1))

    def _lead_shard(self, model: Model, shard: Shard) -> list[bytes]:
        return self._shard_steps.complete(self._workers, self._workers.call(self.search, (model, shard)))

    # The rest run in the workers.

    def begin(self, query: int) -> Model:
        (model,) = self._search.first_models([self._search.queries[query]])
        return model

    def search(self, task: tuple[Model, Shard]) -> list[Begun]:
        model, shard = task
        return self._shard_steps.begin([model], [self._slabs.block(shard)], 2 * self._step_seconds)

    def conclude(self, task: tuple[_History, list[bytes]]) -> _History:
        """Make a round from a query's hits in the shards. The history, given or returned, holds only its last round."""
        (number, rounds, model, _), shards = task
        assert model is not None
        search = self._search
        query = search.queries[number]
        (found,) = comparisons_of([model], shards)
        ended = round_of(query, rank(found, search.settings, query.label), pickle.loads(rounds[0]) if rounds else None)
        following = None
        if not ended.converged and ended.number < self._max_rounds:
            (following,) = calibrate([ended.next_model(search.builder_options)], search.builder_options.calibration)
        return _History(number, [pickle.dumps(ended)], following, model.nodes * int(found.hits["length"].sum()))

    def report(self, history: _History) -> list[T]:
        return list(self._report(list(map(pickle.loads, history.rounds)), not history.query))

"""jackhmmer on many cores, for a database in memory: each query goes through its rounds without waiting for the others.

One query can take a hundred times as long as the next. So a thread of the parent leads each query, and gives the
workers its steps: to build a model, to search each shard with it, and to rank the hits. A round with many hits gets
many steps, by its backlogs. The parent passes rounds on as bytes.
"""

import pickle
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from biolanes import flow
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.pipeline.sharding.plan import seconds_for
from biolanes.protein.pipeline.sharding.slabs import Shard, Slabs
from biolanes.protein.pipeline.sharding.steps import Begun, ShardSteps, comparisons_of
from biolanes.protein.pipeline.tophits import rank
from biolanes.protein.programs.hmmbuild import SECONDS_PER_COLUMN
from biolanes.protein.programs.phmmer import Advance, SequenceSearch
from biolanes.protein.programs.rounds import RoundsReport, round_of
from biolanes.protein.records import Model

T = TypeVar("T")

_QUERIES_PER_WORKER = 8
_STEPS_PER_WORKER = 20
_LEAST_SECONDS = 0.06  # of a step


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
        self._slabs = Slabs(search.database, by_workers=False)
        self._residues = int(search.database.expected_residues)
        self._shard_steps = ShardSteps(search.settings.filters, True)
        seconds = max_rounds * (self._filtering(search.nodes) + SECONDS_PER_COLUMN * search.nodes)
        steps = self.begin, self.search, self._shard_steps.clear, self.conclude, self.report
        self._workers = flow.Processes(*steps, seconds=seconds)
        self._step_seconds = max(seconds / (_STEPS_PER_WORKER * self._workers.count), _LEAST_SECONDS)

    def results(self, advance: Advance) -> Iterator[T]:
        """Yield what `report` makes of each query, in order."""
        queries = self._search.queries
        with self._workers as workers:
            # The longest of each run of queries start first, so that the job does not end with a wait for one of them.
            size = _QUERIES_PER_WORKER * workers.count
            order = sorted(range(len(queries)), key=lambda number: (number // size, -len(queries[number].residues)))
            waiting = {}
            due = 0
            with closing(workers.lead(self._lead, order, ahead=size, name="query")) as results:
                for number, result in zip(order, results, strict=True):
                    waiting[number] = result
                    if advance:
                        advance(self._max_rounds * len(queries[number].residues) * self._residues)
                    while due in waiting:
                        yield from waiting.pop(due)
                        due += 1

    def _filtering(self, nodes: int) -> float:
        return seconds_for(nodes, self._residues, self._search.settings.filters)

    def _lead(self, query: int) -> list[T]:
        """In the parent: take one query through its rounds."""
        workers = self._workers
        rounds: list[bytes] = []
        model: Model | None = workers.call(self.begin, query)
        while model is not None:
            searched = workers.lead(partial(self._lead_shard, model), self._shards(model.nodes), name="search")
            shards = list(chain.from_iterable(searched))
            last = rounds[-1] if rounds else None
            ended, model = workers.call(self.conclude, _Searched(query, model, shards, last))
            rounds.append(ended)
        return workers.call(self.report, (query, rounds))

    def _shards(self, nodes: int) -> Iterator[Shard]:
        for slab in self._slabs:
            count = max(round(seconds_for(nodes, slab.residues, self._search.settings.filters) / self._step_seconds), 1)
            yield from slab.shards(part / count for part in range(count + 1))

    def _lead_shard(self, model: Model, shard: Shard) -> list[bytes]:
        return self._shard_steps.complete(self._workers, self._workers.call(self.search, (model, shard)))

    def begin(self, query: int) -> Model:
        (model,) = self._search.first_models([self._search.queries[query]])
        return model

    def search(self, task: tuple[Model, Shard]) -> list[Begun]:
        model, shard = task
        return self._shard_steps.begin([model], [self._slabs.block(shard)], 2 * self._step_seconds)

    def conclude(self, searched: _Searched) -> tuple[bytes, Model | None]:
        """The round, and the model for the next one unless this was the last."""
        search = self._search
        query = search.queries[searched.query]
        (found,) = comparisons_of([searched.model], searched.shards)
        last = pickle.loads(searched.last) if searched.last else None
        ended = round_of(query, rank(found, search.settings, query.label), last)
        if ended.converged or ended.number == self._max_rounds:
            return pickle.dumps(ended), None
        (model,) = calibrate([ended.next_model(search.builder_options)], search.builder_options.calibration)
        return pickle.dumps(ended), model

    def report(self, ended: tuple[int, list[bytes]]) -> list[T]:
        query, rounds = ended
        return list(self._report(list(map(pickle.loads, rounds)), not query))

"""Runs the steps of nhmmer and nhmmscan: each group of models against each piece of the sequences.

The sequences are read once, whatever the number of models. On many cores the steps run in worker processes, and if the
targets are a plain FASTA file, these read it too: first to outline it, so that it can be cut where HMMER would cut it,
and then each step its own piece. The hits of earlier pieces wait in a temporary file.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from biolanes import flow, ragged
from biolanes.errors import InputError
from biolanes.protein.formats.sequences.fragments import Span
from biolanes.protein.options import Settings
from biolanes.protein.pipeline.genomes.hits import Found, Task, search_pack, search_piece
from biolanes.protein.pipeline.genomes.pieces import BLOCK_LENGTH, Blocks, Cutter, Piece
from biolanes.protein.pipeline.genomes.ranking import rank_scan, rank_search
from biolanes.protein.pipeline.genomes.targets import Targets
from biolanes.protein.pipeline.profile import KEPT_PACKS
from biolanes.protein.pipeline.run import Advance, is_wide
from biolanes.protein.pipeline.spill import SpillFile
from biolanes.protein.pipeline.tophits import Report, report_each
from biolanes.protein.records import Model, SequenceBlock

T = TypeVar("T")

SECONDS_PER_CELL = 1.5e-11
"""About how long one core takes for a node and both strands of a residue."""

MOST_RESIDUES = 6_000_000
_LONGEST_QUERY = 1_000_000_000  # of a scan, whose two strands must have 32-bit positions
_MOST_NODES = 4000
_LEAST_NODES = 700
_MOST_MODELS = 64  # Each takes a byte for every 16 residues.
_LEAST_CELLS = 1e9
_LEAST_COARSE_CELLS = 2e10
_MOST_SHRINKING = 5  # The last pieces of a job may be this many times smaller than the first.
_STEPS_PER_THREAD = 5
"""A step has many residues and few models, so that each model has enough windows to fill Forward's vectors."""

_Step = tuple[int, Piece]  # with the number of a group


class Plan(NamedTuple):
    """How a job is cut."""

    groups: list[slice]  # of the models
    residues: int  # in a piece
    expected: float  # in all of them
    tail: float  # if above 0, a piece takes at most this share of what is left, so that all workers end together
    seconds: float
    threads: int | None  # for each step: one, if there are enough steps to keep all busy

    def piece_at(self, position: int) -> int:
        """The size of the piece that starts so many residues into the database."""
        if not self.tail or position > 1.1 * self.expected:  # The estimate may be far off, as for a pipe.
            return self.residues
        return int(np.clip((self.expected - position) * self.tail, self.residues // _MOST_SHRINKING, self.residues))


def plan(models: list[Model], residues: float, runtime: flow.Runtime) -> Plan:
    """Coarse steps don't depend on the threads, so that a run can be resumed with others."""
    nodes = np.array([model.nodes for model in models])
    total = float(nodes.sum()) * residues
    if runtime.is_distributed:
        cells = flow.step_cost(total, least=_LEAST_COARSE_CELLS, most=10 * _MOST_NODES * MOST_RESIDUES)
        most_nodes = 10 * _MOST_NODES
    else:
        is_shared = runtime.threads > 1 and not runtime.has_devices  # A GPU needs the largest steps.
        cells = max(total / (_STEPS_PER_THREAD * runtime.threads), _LEAST_CELLS) if is_shared else np.inf
        most_nodes = _MOST_NODES
    size = np.clip(cells / np.clip(residues, 1, MOST_RESIDUES), _LEAST_NODES, most_nodes)
    weights = np.maximum(nodes, size / _MOST_MODELS)
    groups = ragged.equal_runs(weights, -(-weights.sum() // size))
    largest = max(int(nodes[group].sum()) for group in groups)
    # Threads can share a step, but worker processes can't, so only they and a cluster need small pieces.
    is_cut_small = runtime.is_distributed or is_wide(runtime)
    piece = np.clip(cells / largest, BLOCK_LENGTH, MOST_RESIDUES) if is_cut_small else MOST_RESIDUES
    # The pieces are made about equally large, so that the last is no sliver.
    piece = int(min(piece, 1.03 * residues / np.ceil(residues / piece) + 1) if residues > piece else piece)
    is_busy = len(groups) * np.ceil(residues / piece) >= 3 * runtime.threads and not runtime.has_devices
    tail = len(groups) / runtime.threads / 1.5 if is_wide(runtime) else 0
    return Plan(groups, piece, residues, tail, total * SECONDS_PER_CELL, 1 if is_busy else None)


class _Steps:
    """Runs steps, here or on a cluster. `read` loads a span of the targets' file."""

    def __init__(
        self, models: list[Model], cut: Plan, task: Task, runtime: flow.Runtime, read: Callable[[Span], Any] | None
    ) -> None:
        self.groups = [models[group] for group in cut.groups]
        self._task = task
        self._runtime = runtime
        self._read = read
        self._threads = cut.threads
        groups = self.groups
        self._pack = lru_cache(KEPT_PACKS)(lambda number: task.pack(groups[number]))

    def search(self, step: _Step) -> Found:
        number, piece = step
        return search_pack(
            self._pack(number), piece.loaded(self._read) if self._read else piece, self._task, self._threads
        )

    def results(
        self, pieces: Iterable[Piece], workers: flow.Processes | None, advance: Advance | None
    ) -> Iterator[tuple[int, Found]]:
        """What each group finds in each piece, with the group's number. Without `workers` the steps run in turn."""
        under_way = deque[tuple[int, int]]()

        def steps() -> Iterator[_Step]:
            for piece in pieces:
                for number in range(len(self.groups)):
                    under_way.append((number, piece.residues))
                    yield number, piece

        if self._runtime.is_distributed:
            from biolanes.protein.pipeline.distributed import undated

            groups = list(map(undated, self.groups))
            calls = ((groups[number], piece, self._task) for number, piece in steps())
            results = self._runtime.distribute(search_piece, calls, side_by_side=True)
        elif workers is None:
            results = (self.search(step) for step in steps())
        else:
            results = workers.map(self.search, steps(), ahead=None if workers.forked else 2 * workers.count)
        with closing(results):
            for found in results:
                number, residues = under_way.popleft()
                if advance:
                    advance(residues * sum(model.nodes for model in self.groups[number]))
                yield number, found


class _Extent:
    """Takes note of the database's size as its pieces go by."""

    def __init__(self) -> None:
        self.targets = 0
        self.residues = 0
        self.lengths: dict[int, int] = {}  # of the sequences that span pieces

    def noting(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            self.targets = piece.first_target + len(piece.starts) - 1
            self.residues += piece.residues
            if piece.overlap:
                self.lengths[piece.first_target] = piece.offset + int(piece.starts[1])
            yield piece


def search(
    models: list[Model],
    targets: Targets,
    blocks: Blocks,
    settings: Settings,
    task: Task,
    runtime: flow.Runtime,
    report: Report[T],
    advance: Advance | None,
) -> Iterator[T]:
    """nhmmer: report each model's hits."""
    cut = plan(models, targets.expected_residues, runtime)
    steps = _Steps(models, cut, task, runtime, targets.read)

    def rank_and_report(item: tuple[int, Found, _Extent]) -> list[T]:
        number, found, extent = item
        for target in extent.lengths.keys() & set(found.hits["target"].tolist()):
            found.hits["length"][found.hits["target"] == target] = extent.lengths[target]
        rankings = rank_search(steps.groups[number], found, extent.targets, extent.residues, settings)
        return list(report(list(rankings), not number))

    with ExitStack() as stack:
        seconds = 0 if runtime.is_distributed else cut.seconds
        functions = steps.search, targets.outline, rank_and_report
        workers = stack.enter_context(flow.Processes(*functions, seconds=seconds))
        earlier = stack.enter_context(closing(SpillFile[Found]()))
        extent = _Extent()
        cutter = Cutter(blocks, cut.piece_at, max(model.max_length or 0 for model in models))
        passed = [np.zeros((len(group), 4), np.int64) for group in steps.groups]
        for number, found in steps.results(extent.noting(cutter.pieces(targets.outlines(workers))), workers, advance):
            passed[number] += found.passed
            if len(found.hits):
                earlier.put(number, found)
        merged = ((number, _joined(earlier.take(number), each), extent) for number, each in enumerate(passed))
        yield from chain.from_iterable(workers.map(rank_and_report, merged, ahead=workers.count + 1))


def _joined(parts: list[Found], passed: Any) -> Found:
    return ragged.concatenate(parts or [Found.nothing()])._replace(passed=passed)


def scan(
    models: list[Model],
    queries: Iterable[SequenceBlock],
    residues: float,
    settings: Settings,
    task: Task,
    runtime: flow.Runtime,
    report: Report[T],
    advance: Advance | None,
) -> Iterator[T]:
    """nhmmscan: report each sequence's hits. HMMER does not cut its queries, so each step takes whole ones.

    If the first is longer than a piece, the steps run in turn, each on all threads, so that only one holds its strands.
    """
    blocks = iter(queries)
    opening = list(islice(blocks, 1))
    is_long = any(block.starts[-1] > MOST_RESIDUES for block in opening)
    cut = plan(models, residues, runtime)
    is_busy = len(cut.groups) >= runtime.threads and not is_long
    steps = _Steps(models, cut if is_busy else cut._replace(threads=None), task, runtime, None)
    waiting = deque[SequenceBlock]()

    def pieces() -> Iterator[Piece]:
        for block in chain(opening, blocks):
            if block.starts[-1] > _LONGEST_QUERY:
                name = block.label(len(block) - 1).name
                raise InputError(f"query {name} is longer than the limit of {_LONGEST_QUERY:,} residues; use nhmmer")
            waiting.append(block)
            yield Piece.whole(block)

    def rankings(workers: flow.Processes | None) -> Iterator[Any]:
        parts = []
        passed: Any = 0
        for number, found in steps.results(pieces(), workers, advance):
            hits = found.hits.copy()
            hits["model"] += cut.groups[number].start
            parts.append(found._replace(hits=hits, passed=found.passed[:0]))
            passed = passed + found.passed
            if len(parts) == len(cut.groups):
                yield from rank_scan(models, _joined(parts, passed), waiting.popleft(), settings)
                parts = []
                passed = 0

    with flow.Processes(steps.search, seconds=0 if runtime.is_distributed or is_long else cut.seconds) as workers:
        yield from report_each(rankings(None if is_long else workers), report)

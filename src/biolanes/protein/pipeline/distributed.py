"""A search cut into coarse steps, for a cluster or for checkpoints.

A step is a group of models against a shard of the database. Its hits carry P-values, which become E-values only after
the shards are merged, so Z and domZ are those of the whole database. The cut depends on the inputs alone, so a run can
be resumed with other threads or workers.
"""

import dataclasses
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow, ragged
from biolanes.errors import InputError, InputWarning
from biolanes.protein.formats.ranges import FASTA_RECORD, RecordFile
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.library import Listed, Pressed
from biolanes.protein.pipeline.profile import cut_targets
from biolanes.protein.pipeline.sharding.plan import seconds_per_cell
from biolanes.protein.pipeline.sharding.shards import ShardHits, merged, piece_of, read_shard
from biolanes.protein.pipeline.spill import SpillFile
from biolanes.protein.records import (
    Comparison,
    Counts,
    Filters,
    Model,
    ScanResult,
    SequenceBlock,
)

# The nodes times residues of a step. The least hide the cost of a checkpoint, and the most take about 20 s on one core.
_LEAST_CELLS = 4e10
MOST_CELLS = 2e12

# Past steps of two seconds, a job gets more than `flow` would give it, so that a large node has one for each core.
_LONG_STEP_CELLS = 2e11
_STEPS_OF_LONG_JOB = 128

# The nodes of a group of models. Fewer would leave much of SSV's last tile empty.
_LEAST_NODES = 4000
MOST_NODES = 16_000


class Shard(NamedTuple):
    """Whole records of a FASTA file."""

    file: flow.File
    start: int
    end: int
    format: str | None


def search_shard(
    models: list[Model], source: Shard | SequenceBlock, filters: Filters, alignments: bool
) -> tuple[ShardHits, dict[str | None, str]]:
    """One coarse step of a search. It gives the hits, and by key the words of each warning after the file's name."""
    repairs: dict[str | None, str] = {}

    def note(warning: InputWarning) -> None:
        repairs[warning.key] = str(warning).removeprefix(file.name)

    blocks: Iterable[SequenceBlock]
    if isinstance(source, Shard):
        file = RecordFile(source.file, FASTA_RECORD)
        span = source.start, source.end
        blocks = read_shard(file, span, models[0].alphabet, source.format, run.BLOCK_RESIDUES, note)
    else:
        blocks = [dataclasses.replace(source, first=0)]
    with flow.Runtime() as runtime:
        return ShardHits.of(list(run.compare(models, blocks, filters, runtime, alignments=alignments))), repairs


def is_read_by_steps(path: Any) -> bool:
    """Whether the database is plain FASTA in a file, which can be read from any record on."""
    if not flow.File.can_be(path) or os.path.isdir(path):
        return False
    with open(path, "rb") as file:
        return file.read(1) == b">"


def _for_any_threshold(filters: Filters) -> Filters:
    """A step finds all its hits, so that its checkpoint serves a search with other thresholds too."""
    return dataclasses.replace(filters, least_score=None)


def _plan(nodes: int, residues: int, filters: Filters) -> tuple[float, int]:
    """How to cut a job: the nodes in a group of models, and the number of shards."""
    slowness = max(seconds_per_cell(filters) / seconds_per_cell(Filters()), 1)  # as with --max
    most = min(max(nodes * residues / _STEPS_OF_LONG_JOB, _LONG_STEP_CELLS / slowness), MOST_CELLS / slowness)
    cells = flow.step_cost(nodes * residues, least=_LEAST_CELLS / slowness, most=most)
    group = min(np.clip(cells / max(residues, 1), _LEAST_NODES, MOST_NODES), nodes)
    return group, max(1, round(residues * group / cells))


def _shards_of_file(file: flow.File, format: str | None, nodes: int, filters: Filters) -> tuple[float, Iterable[Shard]]:
    try:
        opened = RecordFile(file, FASTA_RECORD)
        size = opened.size
        group, count = _plan(nodes, size, filters)
        cuts = sorted({0, size, *(opened.record_from(size * n // count, size) for n in range(1, count))})
    finally:
        file.verify()
    return group, [Shard(file, start, end, format and format.lower()) for start, end in pairwise(cuts)]


def _shards_of_stream(
    blocks: Iterator[SequenceBlock], nodes: int, filters: Filters
) -> tuple[float, Iterable[SequenceBlock]]:
    """Each block is a shard, but the first is cut up, since it may be the only one."""
    first = next(blocks, run.NO_TARGETS)
    group, count = _plan(nodes, int(first.starts[-1]), filters)
    return group, chain(pieces_of(first, count), blocks)


def pieces_of(block: SequenceBlock, count: int) -> list[SequenceBlock]:
    """Cut a block into about `count` smaller ones."""
    bounds = cut_targets(block.starts, int(block.starts[-1]) // count + 1).tolist()
    return [piece_of(block, start, end) for start, end in pairwise(bounds)]


def _spans(lengths: Any, nodes: float) -> list[slice]:
    """Runs of models with about so many nodes."""
    return ragged.equal_runs(np.array(lengths), np.sum(lengths) // nodes)


def undated(models: list[Model]) -> list[Model]:
    """Drop the date and the command line of a model built for this run, which no resumed run would share."""
    return [dataclasses.replace(model, date=None, commands=()) for model in models]


def compare(
    models: list[Model],
    blocks: Iterable[SequenceBlock],
    filters: Filters,
    runtime: flow.Runtime,
    *,
    alignments: bool,
    advance: run.Advance | None = None,
    file: flow.File | None = None,
    format: str | None = None,
) -> Iterator[Comparison]:
    """`run.compare`, in coarse steps.

    If the database is a plain FASTA `file`, each step reads its own shard of it. Otherwise `blocks` are sent.
    """
    filters = _for_any_threshold(filters)
    models = run.with_calibrations(models)
    nodes = sum(model.nodes for model in models)
    size, sources = (
        _shards_of_file(file, format, nodes, filters) if file else _shards_of_stream(iter(blocks), nodes, filters)
    )
    groups = [models[span] for span in _spans([model.nodes for model in models], size)]
    sent = deque[tuple[int, bool]]()  # for each step under way: its group, and whether its shard is the last
    groups_to_send = list(map(undated, groups))

    def calls() -> Iterator[tuple[Any, ...]]:
        remaining = iter(sources)
        source: Any = next(remaining)
        while source is not None:
            following = next(remaining, None)
            for number, group in enumerate(groups_to_send):
                sent.append((number, following is None))
                yield group, source, filters, alignments
            source = following

    earlier: SpillFile[ShardHits] = SpillFile()
    warned = set()
    steps = list(calls()) if file else calls()
    with closing(earlier), closing(runtime.distribute(search_shard, steps, side_by_side=True)) as parts:
        for part, repairs in parts:
            for key in [key for key in repairs if key not in warned]:
                warned.add(key)
                warnings.warn(InputWarning(f"{file}{repairs[key]}", key=key), stacklevel=2)
            number, last = sent.popleft()
            if advance:
                counts = Counts(*part.counts[0])
                advance(sum(model.nodes for model in groups[number]) * counts.residues)
            if last:
                yield from merged(groups[number], [*earlier.take(number), part])
            else:
                earlier.put(number, part)


def scan_shard(
    source: list[Model] | list[flow.File], places: Any, block: SequenceBlock, filters: Filters, alignments: bool
) -> tuple[Any, ...]:
    """One coarse step of a scan. `source` is the pressed files, or else just the models at these places."""
    with flow.Runtime() as runtime:
        if isinstance(source[0], flow.File):
            library: Listed | Pressed = Pressed(os.path.splitext(source[0])[0])
            own = places
        else:
            library = Listed(source)
            own = np.arange(len(places))
        found = run.scan_library(library, own, block, filters, runtime, alignments=alignments)
    found.hits["target"] = places[own.searchsorted(found.hits["target"])]
    return found.passed, found.sequence + block.first, found.hits, found.domains, found.columns


def library_scanner(library: Listed | Pressed) -> Callable[..., ScanResult]:
    """`run.scan_library`, in coarse steps: a group of models against some queries.

    Each step reads its pressed models. But if the files that the library has open were replaced, the models are sent.
    """
    files = None
    if isinstance(library, Pressed):
        with suppress(InputError):  # they were deleted
            files = [flow.File(each.path) for each in library.files]
        if not all(each.is_at_its_path() for each in library.files):
            files = None
    return partial(_scan_library, files)


def _scan_library(
    files: list[flow.File] | None,
    library: run.ModelSource,
    places: Any,
    block: SequenceBlock,
    filters: Filters,
    runtime: flow.Runtime,
    *,
    alignments: bool,
    advance: run.Advance | None = None,
) -> ScanResult:
    if not len(places) or not len(block):
        return run.scan_library(library, places, block, filters, runtime, alignments=alignments)
    filters = _for_any_threshold(filters)
    size, count = _plan(int(library.nodes[places].sum()), int(block.starts[-1]), filters)
    groups = [places[span] for span in _spans(library.nodes[places], size)]
    sources = [files or library.load(group.tolist()) for group in groups]
    calls = [
        (source, group, piece, filters, alignments)
        for piece in pieces_of(block, count)
        for source, group in zip(sources, groups, strict=True)
    ]
    passed = np.zeros((len(block), 4), np.int64)
    parts = []
    with closing(runtime.distribute(scan_shard, calls, side_by_side=True)) as found:
        for (_, group, piece, *_), (counts, *tables) in zip(calls, found, strict=True):
            passed[piece.first - block.first :][: len(piece)] += counts
            parts.append(tables)
            if advance:
                advance(int(library.nodes[group].sum()) * int(piece.starts[-1]))
    sequences, hits, domains, columns = map(np.concatenate, zip(*parts, strict=True))
    hit_places = sorted(set(hits["target"].tolist()))
    models = dict(zip(hit_places, library.load(hit_places), strict=True))
    whole = len(library.nodes), int(library.nodes.sum())
    return ScanResult(block, whole, passed, models, sequences - block.first, hits, domains, columns)

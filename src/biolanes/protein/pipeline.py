"""HMMER's cascade of filters, run for packs of models against blocks of a database.

The database is read once. For each block, every pack is a step, and shares each of its stages among the workers:

    filters.py   SSV, MSV, the bias filter, Viterbi    slices of the block       CPU or GPU
    regions.py   Forward, Backward, regions            groups of survivors       CPU or GPU
    domains.py   sampling; alignment                   groups of regions         CPU
    scoring.py   bit scores and P-values

The later stages fill a vector with targets of one model, which is why blocks are large.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError
from biolanes.protein import filters as cheap
from biolanes.protein import grouping, regions
from biolanes.protein.domains import find_envelopes
from biolanes.protein.formats.models import UNCALIBRATED
from biolanes.protein.kernels.forward import forward_scores
from biolanes.protein.profile import KEPT_PACKS, Pack, bounds_of, cut_targets, frozen, kept_pack
from biolanes.protein.records import (
    COLUMN,
    DOMAIN,
    HIT,
    SEQUENCE_PADDING,
    Comparison,
    Counts,
    Filters,
    Model,
    SequenceBlock,
    Sweep,
)
from biolanes.protein.scoring import Found, score_hits
from biolanes.protein.shelf import Shelf

BLOCK_RESIDUES = 12_000_000
LONGEST_TARGET = 30_000_000  # Forward and Backward keep 76 bytes for each residue of a target
_PACK_NODES = 16_000
_LEAST_CELLS, _MOST_CELLS = 2e8, 8e9
"""Nodes times residues in one step of the filters: about 1 to 40 ms."""
_SERIAL_CELLS = 3e6  # aligning this many takes about as long as waking threads for each stage does
_FILTERED_PER_ALIGNED = 100  # cells, in the same time
_DEVICE_SCALE = 8  # how much larger steps may be if a GPU takes some, since each must give it thousands of warps

NO_TARGETS = SequenceBlock(0, np.zeros(SEQUENCE_PADDING, np.uint8), np.zeros(1, np.int64), b"", np.zeros(1, np.int64))

_NOTHING = Found(np.zeros(0, np.int32), [], np.zeros(0, HIT), np.zeros(0, DOMAIN), np.zeros(0, COLUMN))

Record = TypeVar("Record", bound=tuple[Any, ...])
Advance = Callable[[int], None]


class Library(Protocol):
    """Models that are loaded when they are needed."""

    nodes: NDArray[np.int64]  # of each

    def load(self, places: Iterable[int]) -> list[Model]: ...


class _Outcome(NamedTuple):
    """Of one pack in one block."""

    found: Found
    passed: NDArray[np.int64]  # (models, 4): how many targets passed each filter
    passed_by_target: NDArray[np.int64]  # (targets, 4): how many models did


def compare(
    models: list[Model],
    blocks: Iterable[SequenceBlock],
    filters: Filters,
    runtime: flow.Runtime,
    *,
    alignments: bool,
    advance: Advance | None = None,
) -> Iterator[Comparison]:
    """What each model finds, in the models' order, as soon as the last block has met it.

    `advance` is told of the cells, nodes times residues, that have been filtered.
    """
    models, blocks = with_calibrations(models), iter(blocks)
    nodes = np.array([model.nodes for model in models])
    packs, read = [models[span] for span in _packs(nodes)], deque([next(blocks, NO_TARGETS)])
    # At worst every residue is in a hit of the largest model.
    most_work = read[0].starts[-1] * (nodes.max() + nodes.sum() / _FILTERED_PER_ALIGNED)
    if most_work <= _SERIAL_CELLS and not runtime.has_devices:
        read.extend(islice(blocks, 1))
        if len(read) == 1:
            with flow.Runtime(threads=1) as serial:
                found = list(_compare(packs, read, filters, serial, alignments, advance))
            yield from found
            return
    yield from _compare(packs, chain(_drained(read), blocks), filters, runtime, alignments, advance)


def _drained(blocks: deque[SequenceBlock]) -> Iterator[SequenceBlock]:
    while blocks:
        yield blocks.popleft()


def _compare(
    packs: list[list[Model]],
    blocks: Iterable[SequenceBlock],
    filters: Filters,
    runtime: flow.Runtime,
    alignments: bool,
    advance: Advance | None,
) -> Iterator[Comparison]:
    def search(block: SequenceBlock, models: list[Model]) -> _Outcome:
        pack = kept_pack(models) if len(packs) <= KEPT_PACKS else Pack(models)
        return _search(block, filters, runtime, alignments, advance, pack)

    targets = residues = 0
    earlier: Shelf[tuple[Found, NDArray[np.int64]]] = Shelf()
    with closing(earlier), closing(runtime.stream(blocks, name="read sequences")) as stream:
        block: SequenceBlock | None = next(stream)
        while block is not None:
            _check_lengths(block)
            frozen(block.residues)
            targets, residues = targets + len(block), residues + int(block.starts[-1])
            searched = runtime.map(functools.partial(search, block), packs, ahead=runtime.threads + 1, name="search")
            with closing(searched):
                for number, outcome in enumerate(searched):
                    part = outcome.found, outcome.passed
                    if number == 0:
                        block = next(stream, None)
                    if block is None:
                        yield from _comparisons(packs[number], [*earlier.take(number), part], targets, residues)
                    else:
                        earlier.put(number, part)


def sweep(
    library: Library,
    places: NDArray[np.intp],
    block: SequenceBlock,
    filters: Filters,
    runtime: flow.Runtime,
    *,
    alignments: bool,
    advance: Advance | None = None,
) -> Sweep:
    """What the models at these places of a library find in one block. The others are taken to pass no filter."""

    def search(span: slice) -> tuple[_Outcome, NDArray[np.intp], dict[int, Model]]:
        own = places[span].tolist()
        models = library.load(own)
        outcome = _search(block, filters, runtime, alignments, advance, Pack(models))
        rows = outcome.found.model
        return outcome, places[span][rows], {own[row]: models[row] for row in rows.tolist()}

    _check_lengths(block)
    frozen(block.residues)
    passed = np.zeros((len(block), 4), np.int64)
    models: dict[int, Model] = {}
    parts = [(np.zeros(0, np.intp), np.zeros(0, HIT), np.zeros(0, DOMAIN), np.zeros(0, COLUMN))]
    with closing(runtime.map(search, _packs(library.nodes[places]), ahead=runtime.threads + 1)) as searched:
        for outcome, hit_places, hit_models in searched:
            passed += outcome.passed_by_target
            models |= hit_models
            parts.append((hit_places, outcome.found.hits, outcome.found.domains, outcome.found.columns))
    hit_places, hits, domains, columns = map(np.concatenate, zip(*parts, strict=True))
    sequences, hits["target"] = hits["target"] - block.first, hit_places
    size = len(library.nodes), int(library.nodes.sum())
    return Sweep(block, size, passed, models, sequences, hits, domains, columns)


def _check_lengths(block: SequenceBlock) -> None:
    for target in np.flatnonzero(np.diff(block.starts) > LONGEST_TARGET).tolist():
        raise InputError(f"sequence {block.label(target).name} has more than the limit of {LONGEST_TARGET:,} residues")


def with_calibrations(models: list[Model]) -> list[Model]:
    """The models, with E-value parameters for those that were read without."""
    if not any(model.calibration is UNCALIBRATED for model in models):
        return models
    from biolanes.protein.calibrating import calibrated

    return [calibrated(model) if model.calibration is UNCALIBRATED else model for model in models]


def _packs(nodes: NDArray[np.int64]) -> list[slice]:
    before = bounds_of(nodes)
    if 0 < before[-1] <= _PACK_NODES:
        return [slice(0, len(nodes))]
    size = before[-1] / max(round(before[-1] / _PACK_NODES), 1)
    cuts = np.flatnonzero(np.diff(before[:-1] // size)) + 1
    return [slice(first, last) for first, last in pairwise([0, *cuts, len(nodes)]) if first < last]


def _joined(records: list[Record]) -> Record:
    """Records of arrays, or of such records, end to end."""
    if len(records) == 1:
        return records[0]
    columns = zip(*records, strict=True)
    return type(records[0])(*(_joined(list(c)) if isinstance(c[0], tuple) else np.concatenate(c) for c in columns))


def _scale(runtime: flow.Runtime) -> int:
    return _DEVICE_SCALE if runtime.has_devices else 1


def _filter(
    pack: Pack, block: SequenceBlock, filters: Filters, runtime: flow.Runtime, advance: Advance | None
) -> cheap.Survivors:
    nodes = int(pack.first_nodes[-1])

    def cells(span: tuple[int, int]) -> int:
        return nodes * int(block.starts[span[1]] - block.starts[span[0]])

    def filter_targets(span: tuple[int, int]) -> cheap.Survivors:
        return cheap.apply_filters(pack, block, *span, filters)

    share = cells((0, len(block))) / (1 if runtime.threads == 1 else 3 * runtime.threads)
    size = int(min(max(share, _LEAST_CELLS), _MOST_CELLS * _scale(runtime)) / nodes * 1.1) + 1
    spans, parts = list(pairwise(cut_targets(block.starts, size).tolist())), []
    for part, span in zip(runtime.map(filter_targets, spans, portable=True, cost=cells), spans, strict=True):
        parts.append(part._replace(passed=part.passed[None]))
        if advance:
            advance(cells(span))
    return _joined(parts)


def _candidates(
    pack: Pack, block: SequenceBlock, survivors: cheap.Survivors, threshold: float, runtime: flow.Runtime
) -> regions.Candidates:
    """In order of model, and then of target."""
    stretches, depths = regions.whole(survivors.pairs), np.diff(pack.odds().first)
    seats = grouping.seat(stretches, np.arange(len(survivors.null)), forward_scores.lanes())
    steps = list(grouping.steps_of(seats, grouping.work_of(stretches, seats, depths), runtime.threads, _scale(runtime)))

    def forward_and_backward(step: NDArray[np.int32]) -> regions.Candidates:
        chosen = step[step >= 0]
        return regions.find_candidates(pack, block, survivors.pairs.take(chosen), survivors.null[chosen], threshold)

    def work(step: NDArray[np.int32]) -> int:
        return int(grouping.work_of(stretches, step, depths).sum())

    found = _joined(list(runtime.map(forward_and_backward, steps, portable=True, cost=work)))
    order = np.lexsort((found.pairs.target, found.pairs.model))
    by_candidate = np.argsort(np.repeat(np.argsort(order), found.region_count), kind="stable")
    return regions.Candidates(
        found.pairs.take(order),
        found.score[order],
        found.expected[order],
        found.region_count[order],
        found.regions[by_candidate],
    )


def _narrowed(pack: Pack, survivors: cheap.Survivors) -> tuple[Pack, NDArray[np.int32], cheap.Survivors]:
    """A pack for the later stages, with its models' rows in the first. Few targets leave few models to lay out."""
    alive = survivors.passed.sum(axis=0)[:, -1] > 0
    if 3 * pack.nodes[alive].sum() > pack.first_nodes[-1]:
        return pack, np.arange(len(alive), dtype=np.int32), survivors
    rows = np.flatnonzero(alive).astype(np.int32)
    pairs = survivors.pairs._replace(model=rows.searchsorted(survivors.pairs.model).astype(np.int32))
    return Pack([pack.models[row] for row in rows.tolist()]), rows, survivors._replace(pairs=pairs)


def _search(
    block: SequenceBlock,
    filters: Filters,
    runtime: flow.Runtime,
    alignments: bool,
    advance: Advance | None,
    pack: Pack,
) -> _Outcome:
    survivors = _filter(pack, block, filters, runtime, advance)
    outcome = _Outcome(_NOTHING, np.zeros((len(pack.nodes), 4), np.int64), np.zeros((len(block), 4), np.int64))
    outcome.passed[:, :3], outcome.passed_by_target[:, :3] = survivors.passed.sum(axis=0), survivors.passed_by_target
    if not len(survivors.null):
        return outcome
    pack, rows, survivors = _narrowed(pack, survivors)
    candidates = _candidates(pack, block, survivors, filters.forward, runtime)
    if not len(candidates.score):
        return outcome
    outcome.passed[:, 3] = np.bincount(rows[candidates.pairs.model], minlength=len(outcome.passed))
    outcome.passed_by_target[:, 3] = np.bincount(candidates.pairs.target, minlength=len(block))
    envelopes = find_envelopes(pack, block, candidates, filters.seed, runtime)
    found = score_hits(pack, block, candidates, envelopes, null2=filters.null2, alignments=alignments)
    return outcome._replace(found=found._replace(model=rows[found.model]))


def _by_model(found: Found, models: int) -> Iterator[Found]:
    if models == 1 or not found.labels:
        yield from [found] * models
        return
    hits = np.searchsorted(found.model, np.arange(models + 1))
    domains = bounds_of(found.hits["domains"])[hits]
    columns = bounds_of(found.domains["columns"])[domains]
    for h, d, c in zip(
        *([slice(*ends) for ends in pairwise(bounds.tolist())] for bounds in (hits, domains, columns)), strict=True
    ):
        yield Found(found.model[h], found.labels[h], found.hits[h], found.domains[d], found.columns[c])


def _comparisons(
    models: list[Model], parts: list[tuple[Found, NDArray[np.int64]]], targets: int, residues: int
) -> Iterator[Comparison]:
    passed = np.sum([counts for _, counts in parts], axis=0).tolist()
    for model, counts, *blocks in zip(
        models, passed, *(_by_model(found, len(models)) for found, _ in parts), strict=True
    ):
        _, labels, *parted = zip(*blocks, strict=True)
        tables = [np.concatenate(pieces) if len(pieces) > 1 else pieces[0] for pieces in parted]
        yield Comparison(
            model, Counts(targets, residues, *counts), [label for part in labels for label in part], *tables
        )

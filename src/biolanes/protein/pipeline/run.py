"""Runs models against a database that is read once, or a library of models against a block of queries.

For each block, every pack of models is a step, which runs `cascade.py`. Its later stages fill a vector with targets of
one model, and only a large block leaves each model enough of them.
"""

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes, ragged
from biolanes.errors import InputError
from biolanes.flow.granularity import LEAST_PROCESSES
from biolanes.protein.pipeline.cascade import (
    NO_HITS,
    Advance,
    Outcome,
    filter_pack,
    score_survivors,
    search_pack,
    split_by_target,
)
from biolanes.protein.pipeline.domains import SECONDS_PER_CELL
from biolanes.protein.pipeline.profile import KEPT_PACKS, ProfilePack, kept_pack
from biolanes.protein.pipeline.scores import PackHits
from biolanes.protein.pipeline.spill import SpillFile
from biolanes.protein.records import (
    COLUMN,
    DOMAIN,
    HIT,
    SEQUENCE_PADDING,
    UNCALIBRATED,
    Comparison,
    Counts,
    Filters,
    Model,
    ScanResult,
    SequenceBlock,
)

if TYPE_CHECKING:
    from biolanes.protein.pipeline.shortlist import Shortlist

BLOCK_RESIDUES = 12_000_000
LONGEST_TARGET = 30_000_000  # Forward and Backward keep 76 bytes for each residue of a target
_PACK_NODES = 16_000
_FILTERED_PER_ALIGNED = 100  # how many cells the filters take in the time that one is aligned
_SHORTLISTED_SIZE = 500_000  # the residues and nodes, for each thread, of the pairs that are scored before a cut

_Part = tuple[PackHits, NDArray[np.int64]]
"""A pack's hits in one block, and each model's filter counts."""

NO_TARGETS = SequenceBlock(0, np.zeros(SEQUENCE_PADDING, np.uint8), np.zeros(1, np.int64), b"", np.zeros(1, np.int64))


class ModelSource(Protocol):
    """Models that are loaded when they are needed."""

    nodes: NDArray[np.int64]  # each model's length

    def load(self, places: Iterable[int]) -> list[Model]: ...


def is_wide(runtime: flow.Runtime) -> bool:
    """Whether a runtime has many cores, and nothing else to share the work with. `sharding` then takes large jobs."""
    return runtime.threads >= LEAST_PROCESSES and not (runtime.has_devices or runtime.is_distributed)


def compare(
    models: list[Model],
    blocks: Iterable[SequenceBlock],
    filters: Filters,
    runtime: flow.Runtime,
    *,
    alignments: bool,
    advance: Advance | None = None,
) -> Iterator[Comparison]:
    """Yield each model's hits, in the models' order, as soon as the model has met the last block.

    `advance` is told of the cells, nodes times residues, that have been filtered.
    """
    models = with_calibrations(models)
    blocks = iter(blocks)
    nodes = np.array([model.nodes for model in models])
    packs = [models[span] for span in _packs(nodes)]
    read = deque([next(blocks, NO_TARGETS)])
    # At worst every residue is in a hit of the largest model.
    cells = read[0].starts[-1] * (nodes.max() + nodes.sum() / _FILTERED_PER_ALIGNED)
    found = None
    with flow.Runtime(seconds=cells * SECONDS_PER_CELL) as smaller:
        if smaller.threads < runtime.threads:
            read.extend(islice(blocks, 1))
            if len(read) == 1:  # The estimate holds only if no block follows.
                found = list(_compare(packs, read, filters, smaller, alignments, advance))
    if found is not None:
        yield from found
        return
    yield from _compare(packs, chain(_drained(read), blocks), filters, runtime, alignments, advance)


def _drained(blocks: deque[SequenceBlock]) -> Iterator[SequenceBlock]:
    """Yield the blocks and let go of them, so that their memory can be freed."""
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
    def search(block: SequenceBlock, number: int) -> _Part:
        pack = kept_pack(packs[number]) if len(packs) <= KEPT_PACKS else ProfilePack(packs[number])
        return _search(pack, block, shortlists[number], filters, runtime, alignments, advance)

    shortlists = [_shortlists(pack, filters) for pack in packs]
    targets = 0
    residues = 0
    earlier: SpillFile[_Part] = SpillFile()
    with closing(earlier), closing(runtime.stream(blocks, name="read sequences")) as stream:
        block: SequenceBlock | None = next(stream)
        while block is not None:
            check_lengths(block)
            lanes.frozen(block.residues)
            targets += len(block)
            residues += int(block.starts[-1])
            step = functools.partial(search, block)
            with closing(runtime.map(step, range(len(packs)), ahead=runtime.threads + 1, name="search")) as searched:
                for number, part in enumerate(searched):
                    if number == 0:  # By now the next block has had time to be read.
                        block = next(stream, None)
                    if block is None:
                        parts = [*earlier.take(number), part]
                        yield from _comparisons(packs[number], parts, shortlists[number], targets, residues)
                    else:
                        earlier.put(number, part)


def compare_alone(
    models: list[Model], blocks: Iterable[SequenceBlock], filters: Filters, *, alignments: bool
) -> list[Comparison]:
    """`compare` for one pack of calibrated models, on this thread alone. The pack is not kept."""
    pack = ProfilePack(models)
    shortlists = _shortlists(models, filters)
    blocks = iter(blocks)
    parts = []
    targets = 0
    residues = 0
    with flow.Runtime(threads=1) as alone:
        for block in chain(iter([next(blocks, NO_TARGETS)]), blocks):
            check_lengths(block)
            targets += len(block)
            residues += int(block.starts[-1])
            parts.append(_search(pack, block, shortlists, filters, alone, alignments, None))
            del block  # before the next one is read
    return list(_comparisons(models, parts, shortlists, targets, residues))


def _shortlists(models: list[Model], filters: Filters) -> "list[Shortlist]":
    """A shortlist for each model, or none if all hits are wanted."""
    if filters.seq_limit is None:
        return []
    from biolanes.protein.pipeline.shortlist import Shortlist

    return [Shortlist(model, filters.seq_limit) for model in models]


def _search(
    pack: ProfilePack,
    block: SequenceBlock,
    shortlists: "list[Shortlist]",
    filters: Filters,
    runtime: flow.Runtime,
    alignments: bool,
    advance: Advance | None,
) -> _Part:
    """Run the cascade. If there are shortlists they get the hits, a few at a time, and only the counts are returned."""
    if not shortlists:
        return search_pack(pack, block, filters, runtime, alignments, advance)[:2]
    survivors = filter_pack(pack, block, filters, runtime, advance)
    passed = np.pad(survivors.passed, ((0, 0), (0, 1)))
    sizes = survivors.pairs.length + pack.nodes[survivors.pairs.model]
    for some in split_by_target(survivors, sizes, sizes.sum() / (_SHORTLISTED_SIZE * runtime.threads)):
        outcome = score_survivors(pack, block, some, filters, runtime, alignments)
        passed += outcome.passed
        for shortlist, own in zip(shortlists, _by_model(outcome.found, len(shortlists)), strict=True):
            shortlist.add(own)
    return NO_HITS, passed


def scan_library(
    library: ModelSource,
    places: NDArray[np.intp],
    block: SequenceBlock,
    filters: Filters,
    runtime: flow.Runtime,
    *,
    alignments: bool,
    advance: Advance | None = None,
) -> ScanResult:
    """The hits in one block of the models at these places of a library. The others count as passing no filter."""

    def search(span: slice) -> tuple[Outcome, NDArray[np.intp], dict[int, Model]]:
        own = places[span].tolist()
        models = library.load(own)
        outcome = search_pack(ProfilePack(models), block, filters, runtime, alignments, advance)
        rows = outcome.found.model
        return outcome, places[span][rows], {own[row]: models[row] for row in rows.tolist()}

    check_lengths(block)
    lanes.frozen(block.residues)
    passed = np.zeros((len(block), 4), np.int64)
    models: dict[int, Model] = {}
    parts: list[tuple[NDArray[Any], ...]] = [
        (np.zeros(0, np.intp), np.zeros(0, HIT), np.zeros(0, DOMAIN), np.zeros(0, COLUMN))
    ]
    with closing(runtime.map(search, _packs(library.nodes[places]), ahead=runtime.threads + 1)) as searched:
        for outcome, hit_places, hit_models in searched:
            passed += outcome.passed_by_target
            models |= hit_models
            parts.append((hit_places, outcome.found.hits, outcome.found.domains, outcome.found.columns))
    hit_places, hits, domains, columns = map(np.concatenate, zip(*parts, strict=True))
    sequences = hits["target"] - block.first
    hits["target"] = hit_places
    size = len(library.nodes), int(library.nodes.sum())
    return ScanResult(block, size, passed, models, sequences, hits, domains, columns)


def check_lengths(block: SequenceBlock) -> None:
    for target in np.flatnonzero(np.diff(block.starts) > LONGEST_TARGET).tolist():
        raise InputError(f"sequence {block.label(target).name} has more than the limit of {LONGEST_TARGET:,} residues")


def with_calibrations(models: list[Model]) -> list[Model]:
    """The models, with E-value parameters for those that were read without."""
    if not any(model.calibration is UNCALIBRATED for model in models):
        return models
    from biolanes.protein.pipeline.calibration import calibrated

    return [calibrated(model) if model.calibration is UNCALIBRATED else model for model in models]


def _packs(nodes: NDArray[np.int64]) -> list[slice]:
    """Runs of models with about _PACK_NODES nodes each."""
    return ragged.equal_runs(nodes, round(int(nodes.sum()) / _PACK_NODES))


def _by_model(found: PackHits, models: int) -> list[PackHits]:
    """Split a pack's hits into those of each of its models."""
    if models == 1 or not found.labels:
        return [found] * models
    hits = np.searchsorted(found.model, np.arange(models + 1))
    domains = ragged.offsets(found.hits["domains"])[hits]
    columns = ragged.offsets(found.domains["columns"])[domains]
    return [
        PackHits(found.model[h], found.labels[h], found.hits[h], found.domains[d], found.columns[c])
        for h, d, c in zip(_slices(hits), _slices(domains), _slices(columns), strict=True)
    ]


def _slices(bounds: NDArray[np.integer]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(bounds.tolist())]


def _comparisons(
    models: list[Model], parts: list[_Part], shortlists: "list[Shortlist]", targets: int, residues: int
) -> Iterator[Comparison]:
    """Join a pack's hits and filter counts from all the blocks, model by model. The shortlists are used up."""
    passed = np.sum([counts for _, counts in parts], axis=0).tolist()
    by_block = [_by_model(found, len(models)) for found, _ in parts]
    for model, own_passed, *own in zip(models, passed, *by_block, strict=True):
        counts = Counts(targets, residues, *own_passed)
        if shortlists:
            yield shortlists.pop(0).comparison(counts)
        else:
            found = ragged.concatenate(own)
            yield Comparison(model, counts, found.labels, found.hits, found.domains, found.columns)

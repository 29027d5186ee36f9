"""HMMER2's searches in coarse steps: a pack of models against a block of sequences, which the client sends."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, tee
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.protein.hits import Table
from biolanes.protein.hmmer2.options import Settings
from biolanes.protein.hmmer2.pipeline import HitTables, PackSearch, join
from biolanes.protein.hmmer2.records import ModelPack
from biolanes.protein.hmmer2.scoring import Scorer, SortedSequences
from biolanes.protein.pipeline.distributed import pieces_of
from biolanes.protein.records import SequenceBlock

Read = tuple[SequenceBlock, float]
"""A block, and its share of the file."""
Arguments = Callable[..., tuple[Any, ...]]
"""Returns the arguments of a `PackSearch` that follow the scorer."""

_STEP_CELLS = 2e9  # nodes times residues, which take under a second on one core
_FORWARD_COST = 30  # of a cell, relative to Viterbi


def compare_shard(pack: ModelPack, first: int, block: SequenceBlock, settings: Settings, *rest: Any) -> tuple[Any, Any]:
    """One coarse step. Returns the two tables' columns as plain data and, for one model, every sequence's bits."""
    pack_search = PackSearch(Scorer(pack, settings.forward), first, block, settings, *rest)
    columns = [
        {name: column.tolist() if column.dtype.hasobject else column for name, column in table.items()}
        for table in join(pack_search.run(SortedSequences(block)))
    ]
    return columns, pack_search.bits if len(pack.infos) == 1 else None


def _compare(calls: Iterable[tuple[Any, ...]]) -> Iterator[tuple[HitTables, NDArray[np.float32]]]:
    for columns, bits in flow.distribute(compare_shard, calls):
        tables = (
            Table(**{name: np.array(each, object) if isinstance(each, list) else each for name, each in side.items()})
            for side in columns
        )
        yield HitTables(*tables), bits


def _cut_blocks(reads: Iterable[Read], packs: list[ModelPack], settings: Settings) -> Iterator[Read]:
    """Cut the blocks so that a step with the largest pack has at most about `_STEP_CELLS` cells."""
    nodes = max(sum(info.nodes for info in pack.infos) for pack in packs) * (_FORWARD_COST if settings.forward else 1)
    for block, share in reads:
        count = int(nodes * int(block.starts[-1]) // _STEP_CELLS) + 1
        pieces = pieces_of(block, count) if count > 1 else [block]
        yield from ((piece, share / len(pieces)) for piece in pieces)


def search(
    reads: Iterable[Read], pack: ModelPack, settings: Settings, arguments: Arguments
) -> Iterator[tuple[Read, HitTables, NDArray[np.float32]]]:
    """Yield each block, with one model's hits in it and every sequence's bits."""
    reads, ahead = tee(_cut_blocks(reads, [pack], settings))
    for read, result in zip(reads, _compare((pack, *arguments(block)) for block, _ in ahead), strict=True):
        yield read, *result


def scan(
    reads: Iterable[Read], steps: list[tuple[ModelPack, int]], settings: Settings, arguments: Arguments
) -> Iterator[tuple[Read, Iterator[list[HitTables]]]]:
    """Yield each block, with each pack's hits in it. `steps` has the packs and the indices of their first models."""
    reads, ahead = tee(_cut_blocks(reads, [pack for pack, _ in steps], settings))
    results = _compare((step[0], *arguments(block, *step)) for block, _ in ahead for step in steps)
    for read in reads:
        yield read, ([found] for found, _ in islice(results, len(steps)))

"""Shards of a database, and the hits that are found in them. Steps on a cluster use these too."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.errors import InputError, InputWarning
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.ranges import RecordFile
from biolanes.protein.formats.sequences.reading import read_continuation
from biolanes.protein.pipeline.scores import PackHits
from biolanes.protein.records import (
    COLUMN,
    DOMAIN,
    HIT,
    SEQUENCE_PADDING,
    Comparison,
    Counts,
    Label,
    Model,
    SequenceBlock,
)


def read_shard(
    file: RecordFile,
    span: tuple[int, int],
    alphabet: Alphabet,
    format: str | None,
    block_residues: int,
    warn: Callable[[InputWarning], None],
) -> Iterator[SequenceBlock]:
    """The FASTA records that start in this span of bytes. Targets count from the first of them."""
    if not (text := file.records(*span)).size:
        return
    try:
        yield from read_continuation(text, alphabet, block_residues, format, warn)
    except InputError:
        # Only reading from the start gives the fault its line number.
        deque(read_continuation(file.records(0, span[1]), alphabet, block_residues, format, lambda _: None), 0)
        raise


def piece_of(block: SequenceBlock, start: int, end: int) -> SequenceBlock:
    """The block's sequences from `start` up to `end`. It shares the block's residues, also for its padding."""
    if end - start == len(block):
        return block
    starts = block.starts[start : end + 1]
    text_starts = block.text_starts[start : end + 1]
    residues = block.residues[starts[0] : starts[-1] + SEQUENCE_PADDING]
    text = block.text[text_starts[0] : text_starts[-1]]
    return SequenceBlock(block.first + start, residues, starts - starts[0], text, text_starts - text_starts[0])


class ShardHits(NamedTuple):
    """The `Comparison`s of a group's models with a shard, end to end, in a form that is quick to send and to store."""

    counts: list[list[int]]  # each model's `Counts`
    bounds: list[list[int]]  # where each model's part of the next five fields starts, and where the last one's ends
    labels: list[str]  # three for each hit
    hits: bytes
    domains: bytes
    columns: bytes
    surplus: bytes

    @classmethod
    def of(cls, comparisons: list[Comparison]) -> "ShardHits":
        labels = [text for each in comparisons for label in each.labels for text in label]
        tables = [(each.hits, each.domains, each.columns, each.surplus) for each in comparisons]
        sizes = [(3 * len(own[0]), *(table.nbytes for table in own)) for own in tables]
        bounds = np.cumsum([(0,) * 5, *sizes], axis=0).tolist()
        joined = (b"".join(own[kind].tobytes() for own in tables) for kind in range(4))
        return cls([list(map(int, each.counts)) for each in comparisons], bounds, labels, *joined)

    @classmethod
    def of_pack(cls, found: PackHits, passed: NDArray[np.int64], targets: int, residues: int) -> "ShardHits":
        """`passed` has each model's filter counts, among so many targets and residues."""
        hits = found.model.searchsorted(np.arange(len(passed) + 1))
        domains = ragged.offsets(found.hits["domains"])[hits]
        columns = ragged.offsets(found.domains["columns"])[domains]
        bounds = 3 * hits, HIT.itemsize * hits, DOMAIN.itemsize * domains, COLUMN.itemsize * columns, 0 * hits
        counts = [[targets, residues, *own] for own in passed.tolist()]
        labels = [text for label in found.labels for text in label]
        tables = found.hits.tobytes(), found.domains.tobytes(), found.columns.tobytes(), b""
        return cls(counts, np.transpose(bounds).tolist(), labels, *tables)


def table_of(parts: Iterable[bytes], dtype: Any) -> NDArray[Any]:
    """A writable array of the rows that these bytes hold."""
    return np.frombuffer(bytearray().join(parts), dtype)


def merged(models: list[Model], shards: list[ShardHits]) -> Iterator[Comparison]:
    """Each model's comparison with the whole database, whose shards these are, in order."""
    for number, model in enumerate(models):
        counts = [shard.counts[number] for shard in shards]
        spans = [list(map(slice, *shard.bounds[number : number + 2])) for shard in shards]
        texts, *tables = (
            [field[own[kind]] for field, own in zip(fields, spans, strict=True)]
            for kind, fields in enumerate(zip(*(shard[2:] for shard in shards), strict=True))
        )
        hits, *others = map(table_of, tables, (HIT, DOMAIN, COLUMN, np.float32))
        first_targets = ragged.offsets([targets for targets, *_ in counts])[:-1]
        hits["target"] += first_targets.repeat([len(own) // 3 for own in texts])
        fields = [text for own in texts for text in own]
        labels = list(map(Label, fields[::3], fields[1::3], fields[2::3]))
        yield Comparison(model, Counts(*map(sum, zip(*counts, strict=True))), labels, hits, *others)

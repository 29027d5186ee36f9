"""The sequences of a sharded job: *slabs* that all the models meet in turn, and *shards* of them for the steps."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import NamedTuple

from biolanes.errors import InputWarning
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Database
from biolanes.protein.pipeline.sharding.shards import piece_of, read_shard
from biolanes.protein.records import SequenceBlock

SLAB_BYTES = 1 << 29  # so that a large file is read from the disk once
BLOCK_RESIDUES = 9_000_000  # of what a worker parses at a time
_INHERITED_BLOCKS = 2


class Span(NamedTuple):
    """Bytes of the file, which the worker parses."""

    start: int
    end: int


class Inherited(NamedTuple):
    """Sequences of a block that was read before the workers were forked."""

    block: int
    start: int
    end: int


Shard = Span | Inherited | SequenceBlock
"""Only the last kind, which the parent has read since the fork, has to be sent."""


class Slab(NamedTuple):
    """A part of the file, or one block."""

    content: Span | SequenceBlock
    inherited: int | None  # its number among the blocks that the workers have
    residues: float
    later: float  # about how many residues follow; 0 only in the last slab

    def blocks_in(self, shards: int) -> int:
        """About how many blocks there are in each of so many shards."""
        return 1 + int(self.residues / shards / BLOCK_RESIDUES) if isinstance(self.content, Span) else 1

    def shards(self, cuts: Iterable[float]) -> list[Shard]:
        """Cut the slab at these shares of its size, which run from 0 to 1. Only an empty block gives an empty piece."""
        whole = self.content
        if isinstance(whole, Span):
            return [Span(*ends) for ends in pairwise(whole.start + round(c * (whole.end - whole.start)) for c in cuts)]
        inner = whole.starts.searchsorted([cut * self.residues for cut in cuts if 0 < cut < 1]).tolist()
        bounds = pairwise([0, *sorted(set(inner) - {0, len(whole)}), len(whole)])
        if self.inherited is None:
            return [piece_of(whole, *ends) for ends in bounds]
        return [Inherited(self.inherited, *ends) for ends in bounds]


class Slabs:
    """One pass over a database. It is made before the workers are forked, so that they inherit the first blocks.

    With `by_workers`, a plain FASTA file is not read here at all. Blocks that are all in memory allow any number of
    passes.
    """

    def __init__(self, database: Database, *, by_workers: bool) -> None:
        self._database = database
        self._file = database.shared_file() if by_workers else None
        self.is_parsed = self._file is None
        """Whether steps get their sequences as blocks."""
        self._unread = iter(database if self.is_parsed else ())
        self._inherited = list(islice(self._unread, None if database.is_in_memory else _INHERITED_BLOCKS))

    def __iter__(self) -> Iterator[Slab]:
        return self._of_blocks() if self._file is None else self._of_file(self._file.size)

    def _of_file(self, size: int) -> Iterator[Slab]:
        density = max(self._database.expected_residues, 1) / size
        for start in range(0, size, SLAB_BYTES):
            end = min(start + SLAB_BYTES, size)
            yield Slab(Span(start, end), None, density * (end - start), density * (size - end))

    def _of_blocks(self) -> Iterator[Slab]:
        read = 0
        blocks = chain(self._inherited or [run.NO_TARGETS], self._unread, [None])
        for number, (block, following) in enumerate(pairwise(blocks)):
            assert block is not None
            residues = int(block.starts[-1])
            read += residues
            later = 0.0
            if following is not None:
                later = max(self._database.expected_residues - read, int(following.starts[-1]) + 1)
            yield Slab(block, number if number < len(self._inherited) else None, residues, later)

    def block(self, shard: Shard) -> SequenceBlock:
        """The sequences of a shard that is parsed."""
        assert not isinstance(shard, Span)
        if isinstance(shard, Inherited):
            return piece_of(self._inherited[shard.block], shard.start, shard.end)
        return shard

    def blocks(self, shard: Shard, warn: Callable[[InputWarning], None]) -> Iterable[SequenceBlock]:
        """The sequences of any shard. `warn` gets the warnings about repaired records."""
        if not isinstance(shard, Span):
            return [self.block(shard)]
        assert self._file is not None
        return read_shard(self._file, shard, self._database.alphabet, self._database.format, BLOCK_RESIDUES, warn)

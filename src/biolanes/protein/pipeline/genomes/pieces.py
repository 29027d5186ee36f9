"""Cuts the targets into the pieces that steps take.

nhmmer reads its targets in blocks, and searches each sequence of a block by itself, from MAXL residues before the
block's start. Windows end where blocks do, so to find HMMER's hits the cuts must be HMMER's. A *piece* is a run of its
blocks, with enough of the sequence before them for any model.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.formats.sequences.fragments import Fragment, Outline, Span
from biolanes.protein.records import Label, SequenceBlock

BLOCK_LENGTH = 1 << 18
_MOST_SEQUENCES = 1000
_LEAST_START = 0.05
"""A block has at most so many sequences, and runs over to give its last one at least this share of a block."""


class Blocks(NamedTuple):
    """How HMMER cuts. With threads a block holds several sequences. If `serial`, each sequence starts a block."""

    length: int = BLOCK_LENGTH
    serial: bool = False

    def end(self, starts: NDArray[np.int64], position: int, sequence: int) -> tuple[int, int]:
        """Where the block that starts at this position of this sequence ends, and the sequence that goes on there."""
        full = position + self.length
        last = min(int(starts.searchsorted(full)), len(starts) - 1) - 1  # the sequence that fills the block
        if self.serial and last > sequence:
            return int(starts[last]), last
        if last >= sequence + _MOST_SEQUENCES:
            return int(starts[sequence + _MOST_SEQUENCES]), sequence + _MOST_SEQUENCES
        end = max(full, int(starts[last]) + int(self.length * _LEAST_START))
        return (end, last) if end < starts[last + 1] else (int(starts[last + 1]), last + 1)


class Piece(NamedTuple):
    """Consecutive targets, of which the first and the last may be in part. Positions count from its first residue."""

    sources: list[Fragment | Span]  # the text that holds it
    skipped: int  # how many of their residues come before it
    first_header: int  # the index in the database of the first sequence whose header is in `sources`
    first_target: int
    first_label: Label | None  # of the first target, in case its header is not in `sources`
    offset: int  # how many residues of the first sequence come before it
    overlap: int  # how many of its residues belong to the piece before
    starts: NDArray[np.int64]  # of its sequences, and its end
    cuts: NDArray[np.int64]  # where blocks start inside sequences

    @classmethod
    def whole(cls, block: SequenceBlock) -> "Piece":
        """Sequences that are not cut."""
        return cls([Fragment.of(block)], 0, block.first, block.first, None, 0, 0, block.starts, np.zeros(0, np.int64))

    @property
    def residues(self) -> int:
        """The number of its residues, without the overlap with the piece before."""
        return int(self.starts[-1]) - self.overlap

    def loaded(self, read: Callable[[Span], Fragment]) -> "Piece":
        return self._replace(sources=[read(each) if isinstance(each, Span) else each for each in self.sources])

    @property
    def fragments(self) -> list[Fragment]:
        """The sources of a piece that is loaded."""
        return [each for each in self.sources if isinstance(each, Fragment)]

    def label(self, target: int) -> Label:
        """The label of a target that it holds, by the target's index in the database."""
        index = target - self.first_header
        for fragment in self.fragments if index >= 0 else ():
            if index < len(fragment.starts):
                return fragment.label(index)
            index -= len(fragment.starts)
        assert self.first_label is not None
        return self.first_label


class _Held(NamedTuple):
    """An outline that a later piece may need, and its place in the database."""

    outline: Outline
    position: int
    first_header: int


class Cutter:
    """Turns the outlines of a database into pieces of about `size(position)` residues, and `overlap` more before."""

    def __init__(self, blocks: Blocks, size: Callable[[int], int], overlap: int) -> None:
        self._blocks = blocks
        self._size = size
        self._overlap = overlap
        self._held = deque[_Held]()
        self._starts: list[NDArray[np.int64]] = []  # of the sequences from `_target` on
        self._label: Label | None = None  # the last of those that are no longer held
        self._known = 0  # the residues outlined so far
        self._headers = 0
        self._position = 0  # where the next piece starts
        self._target = 0

    def pieces(self, outlines: Iterable[Outline]) -> Iterator[Piece]:
        lookahead = 2 * self._blocks.length  # enough to know where a piece's last block ends
        for outline in outlines:
            self._held.append(_Held(outline, self._known, self._headers))
            self._starts.append(outline.starts + self._known)
            self._known += outline.size
            self._headers += len(outline.starts)
            while self._known > self._position + self._size(self._position) + lookahead:
                yield self._next()
        while self._target < self._headers:
            yield self._next()

    def _next(self) -> Piece:
        starts = np.concatenate([*self._starts, [self._known]])
        first = max(int(starts[0]), self._position - self._overlap)
        position = self._position
        sequence = 0
        cuts = []
        least = position + max(self._size(position), 1)
        while position < least and sequence < len(starts) - 1:
            cuts += [position - first] * int(position > starts[sequence])
            position, sequence = self._blocks.end(starts, position, sequence)
        count = sequence + int(position > starts[sequence])
        self._drop_before(first)
        end_header = self._target + count
        used = [held for held in self._held if held.position < position or held.first_header < end_header]
        piece = Piece(
            [held.outline.source for held in used],
            first - used[0].position,
            used[0].first_header,
            self._target,
            self._label,
            first - int(starts[0]),
            self._position - first,
            starts[: count + 1].clip(first, position) - first,
            np.array(cuts, np.int64),
        )
        self._starts = [starts[sequence:-1]]
        self._position = position
        self._target += sequence
        return piece

    def _drop_before(self, position: int) -> None:
        held = self._held
        while len(held) > 1 and held[1].position <= position and held[1].first_header <= self._target + 1:
            self._label = held.popleft().outline.last_label or self._label

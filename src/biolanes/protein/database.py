"""A sequence database that is searched more than once."""

import os
import pickle
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from biolanes.protein.alphabet import Alphabet
from biolanes.protein.records import SequenceBlock
from biolanes.protein.searching import Sequences, read_blocks

_MOST_BYTES = 1 << 28


class Database:
    """Each iteration gives all the blocks, and must end before the next starts. Making one reads the first block.

    If it is to be `reused`, a small database stays in memory, a large file is read again, and a large pipe is copied
    to a temporary file, which has no name and goes with this object.
    """

    def __init__(self, sequences: Sequences, alphabet: Alphabet, format: str | None, *, reused: bool) -> None:
        self._arguments, self._reused = (sequences, alphabet, format), reused
        self._is_pipe = isinstance(sequences, str | os.PathLike) and (sequences == "-" or not os.path.isfile(sequences))
        self._kept: list[SequenceBlock] | None = []
        self._copy: IO[bytes] | None = None
        self._blocks, self._residues, self._fraction = 0, 0, 0.0
        blocks = self._read_first()
        self._unread: Iterator[SequenceBlock] | None = chain(iter(list(islice(blocks, 1))), blocks)

    def __del__(self) -> None:
        if self._copy:
            self._copy.close()

    @property
    def residues(self) -> float | None:
        """An estimate until the database has been read once, and until then None for a pipe."""
        return self._residues / self._fraction if self._fraction else None

    def __iter__(self) -> Iterator[SequenceBlock]:
        unread, self._unread = self._unread, None
        if unread:
            return unread
        if copy := self._copy:
            copy.seek(0)
            return (pickle.load(copy) for _ in range(self._blocks))
        return read_blocks(*self._arguments) if self._kept is None else iter(self._kept)

    def _note_fraction(self, fraction: float) -> None:
        self._fraction = fraction

    def _read_first(self) -> Iterator[SequenceBlock]:
        size = 0
        for block in read_blocks(*self._arguments, self._note_fraction):
            self._blocks, self._residues = self._blocks + 1, self._residues + int(block.starts[-1])
            size += block.residues.nbytes + len(block.text) + 2 * block.starts.nbytes
            if self._kept is not None and self._reused and size <= _MOST_BYTES:
                self._kept.append(block)
            else:
                if self._is_pipe and self._reused:
                    import tempfile  # slow to import

                    self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115
                    for each in [*(self._kept or []), block]:
                        pickle.dump(each, self._copy)
                self._kept = None
            yield block
        self._fraction = 1.0

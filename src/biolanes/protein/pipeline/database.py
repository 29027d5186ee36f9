"""The sequences that a search is given, as blocks that are read once or for each of several passes."""

import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import chain, islice
from typing import IO, Any

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath, keeping
from biolanes.files.temporary import blaming_temporary_folder
from biolanes.protein.alphabet import AMINO, DNA, RNA, Alphabet
from biolanes.protein.formats.ranges import FASTA_RECORD, RecordFile
from biolanes.protein.formats.sequences.reading import Warn, give_warning, read_sequences, read_stream
from biolanes.protein.pipeline import run
from biolanes.protein.records import SequenceBlock


class LoadedDatabase:
    """Sequences that are held in memory for many searches, from `read_database`. Threads may share one."""

    def __init__(self, blocks: list[SequenceBlock], alphabet: Alphabet) -> None:
        self.blocks = blocks
        self.alphabet = alphabet

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def __repr__(self) -> str:
        return f"<LoadedDatabase of {len(self):,} sequences>"


Sequences = FilePath | Mapping[str, Any] | LoadedDatabase | Iterable[Any]

_MOST_BYTES = 96 << 20  # of a database that stays in memory between passes
_LEAST_SAMPLED_BYTES = 4 << 20
_SAMPLE_BYTES = 1 << 18


def read_database(sequences: Sequences, *, alphabet: str = "amino", format: str | None = None) -> LoadedDatabase:
    """Read sequences once, to search them many times. They take a byte for each residue, and their labels.

    >>> read_database("examples/proteins.fa")
    <LoadedDatabase of 1,000 sequences>

    `alphabet` is "amino", "dna" or "rna", and `format` that of a file, which is otherwise recognised.
    """
    known = {each.name.lower(): each for each in (AMINO, DNA, RNA)}
    if (chosen := known.get(alphabet.lower())) is None:
        raise InputError(f"alphabet needs one of {', '.join(map(repr, known))}, not {alphabet!r}")
    return LoadedDatabase(list(read_blocks(sequences, chosen, format)), chosen)


def read_blocks(
    sequences: Sequences,
    alphabet: Alphabet,
    format: str | None,
    progress: Callable[[float], None] | None = None,
    size: int | None = None,
    warn: Warn = give_warning,
) -> Iterator[SequenceBlock]:
    """Read a file, or sequences in memory, in blocks of `size` residues. The default is the size that a search uses."""
    size = size or run.BLOCK_RESIDUES
    if isinstance(sequences, str | os.PathLike):
        read = partial(read_sequences, sequences, alphabet, block_residues=size, format=format)
        key = "sequences", os.fspath(sequences), alphabet.name, format, size
        kept = keeping.shelf and keeping.shelf.get(key, [sequences], partial(_within, sequences, read))
        return _from_memory(kept, progress) if kept else read(progress=progress, warn=warn)
    if isinstance(sequences, LoadedDatabase):
        if sequences.alphabet.size != alphabet.size:
            raise InputError(
                f"the sequences were read as {sequences.alphabet.name}, but the models are {alphabet.name}"
            )
        return _from_memory(sequences.blocks, progress)
    if not isinstance(sequences, Mapping):
        from biolanes.protein.formats.sequences.objects import read_objects

        return read_objects(sequences, alphabet, size)
    from biolanes.protein.formats.sequences.in_memory import read_mapping

    return read_mapping(sequences, alphabet, size)


def _from_memory(blocks: list[SequenceBlock], progress: Callable[[float], None] | None) -> Iterator[SequenceBlock]:
    for number, block in enumerate(blocks, 1):
        if progress:
            progress(number / len(blocks))
        yield block


def _bytes_of(block: SequenceBlock) -> int:
    return block.residues.nbytes + len(block.text) + 2 * block.starts.nbytes


def _within(
    path: FilePath, read: Callable[[], Iterator[SequenceBlock]], room: int
) -> tuple[list[SequenceBlock], int] | None:
    """All the blocks of a file and their size in bytes, unless that is more than `room`."""
    if os.path.getsize(path) > room:
        return None
    blocks = []
    size = 0
    for block in read():
        blocks.append(block)
        if (size := size + _bytes_of(block)) > room:
            return None
    return blocks, size


class Database:
    """Target sequences. Each iteration gives all the blocks, and must end before the next one starts.

    The constructor reads the start. If the database is to be `reused`, a small one stays in memory, a large file
    is read again, and a large pipe is copied to a temporary file, which has no name and is deleted with this object.
    A file that has changed is not read again.
    """

    def __init__(
        self,
        sequences: Sequences,
        alphabet: Alphabet,
        format: str | None,
        size: int | None = None,
        reused: bool = False,
    ) -> None:
        self.alphabet = alphabet
        self.format = format
        self._size = size or run.BLOCK_RESIDUES
        self._warned: set[str | None] = set()
        self._read = partial(read_blocks, sequences, alphabet, format, size=size, warn=partial(warn_once, self._warned))
        self._reused = reused
        self._is_loaded = isinstance(sequences, LoadedDatabase)
        self._is_pipe = not isinstance(sequences, Sized | str | os.PathLike)  # it may be read only once
        self._file: flow.File | None = None
        if reused and isinstance(sequences, str | os.PathLike):
            self._is_pipe = not (flow.File.can_be(sequences) and os.path.isfile(sequences))
            self._file = None if self._is_pipe else flow.File(sequences)
        self._kept: list[SequenceBlock] | None = []
        self._copy: IO[bytes] | None = None
        self._blocks = 0
        self._residues = 0
        self._fraction = 0.0
        self.file = RecordFile.of(sequences, FASTA_RECORD)
        """The database, if it is a plain FASTA file, of which workers can read their own parts."""
        self._sampled = self._sample()
        blocks = self._read_first()
        # An iterator lets go of its list, and so of the first block, once it is spent.
        self._unread: Iterator[SequenceBlock] | None = chain(iter(list(islice(blocks, not self._sampled))), blocks)

    def _sample(self) -> float | None:
        """The residues of a large file, judged by its start, if many cores would otherwise wait for a whole block."""
        if self.file is None or self.file.size < _LEAST_SAMPLED_BYTES:
            return None
        with flow.Runtime() as runtime:
            if not run.is_wide(runtime):
                return None
        start = self.file.records(0, _SAMPLE_BYTES)
        try:
            blocks = read_stream(start, self.alphabet, self._size, self.format, self.warn)
            return sum(int(block.starts[-1]) for block in blocks) * self.file.size / start.size
        except InputError:  # the first block decides whether it holds nucleotides
            return None

    def __del__(self) -> None:
        if self._copy:
            self._copy.close()

    @property
    def residues(self) -> float | None:
        """The number of residues. Before the first pass has ended it is an estimate, or None for a pipe."""
        return self._residues / self._fraction if self._fraction else self._sampled

    @property
    def expected_residues(self) -> float:
        """`residues`, or for a pipe a guess."""
        return self.residues or self._residues * (1 if 2 * self._residues < self._size else 10)

    def shared_file(self) -> RecordFile | None:
        """`file`, for a pass that does not iterate over the blocks."""
        if self._file:
            self._file.verify()
        return self.file

    def load(self) -> bool:
        """Read a database that is to be reused, if it is small. Returns whether it is now all in memory."""
        if self._unread and self._reused and 2 * self.expected_residues < _MOST_BYTES:
            deque(self, 0)
        return self.is_in_memory

    @property
    def is_in_memory(self) -> bool:
        """Whether holding all the blocks would take no more memory."""
        return self._is_loaded or (self._unread is None and self._kept is not None)

    def warn(self, warning: InputWarning) -> None:
        """Give a warning about a record, unless one of its kind was given before."""
        warn_once(self._warned, warning)

    def __iter__(self) -> Iterator[SequenceBlock]:
        unread = self._unread
        self._unread = None
        if unread:
            return unread
        if copy := self._copy:
            copy.seek(0)
            return (pickle.load(copy) for _ in range(self._blocks))
        return self._read_again() if self._kept is None else iter(self._kept)

    def _read_again(self) -> Iterator[SequenceBlock]:
        """Check the file just after it is opened. From then on, the reader itself notices a change."""
        blocks = self._read()
        try:
            first = list(islice(blocks, 1))
        finally:
            if self._file:
                self._file.verify()
        return chain(iter(first), blocks)

    def _note_fraction(self, fraction: float) -> None:
        self._fraction = fraction

    def _read_first(self) -> Iterator[SequenceBlock]:
        size = 0
        for block in self._read(self._note_fraction):
            self._blocks += 1
            self._residues += int(block.starts[-1])
            size += _bytes_of(block)
            if self._kept is not None and self._reused and size <= _MOST_BYTES:
                self._kept.append(block)
            else:
                if self._is_pipe and self._reused:
                    self._copy_blocks([*(self._kept or []), block])
                self._kept = None
            yield block
        self._fraction = 1.0

    def _copy_blocks(self, blocks: list[SequenceBlock]) -> None:
        import tempfile  # It is slow to import.

        with blaming_temporary_folder():
            self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115
            for block in blocks:
                pickle.dump(block, self._copy)
            self._copy.flush()


def warn_once(given: set[str | None], warning: InputWarning) -> None:
    """Give a warning unless its key is among those `given`, to which it is then added."""
    if warning.key not in given:
        given.add(warning.key)
        give_warning(warning)

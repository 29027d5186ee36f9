"""The targets of nhmmer, as outlines of fragments: read here in one pass, or by the workers from a plain FASTA file."""

import os
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from biolanes import flow
from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.ranges import FASTA_RECORD, Range, RecordFile
from biolanes.protein.formats.sequences import fragments
from biolanes.protein.formats.sequences.fragments import Fragment, Outline, Span
from biolanes.protein.pipeline.database import Sequences, read_blocks, warn_once

_OUTLINED_BYTES = 1 << 21  # in one step
_UNKNOWN_RESIDUES = 1e8  # what a pipe is taken to hold, unless it ends early


class Targets:
    """One pass over the targets. The constructor reads their start, so most bad input fails early."""

    def __init__(self, sequences: Sequences, alphabet: Alphabet, format: str | None) -> None:
        self._alphabet = alphabet
        self._format = format
        self._warned: set[str | None] = set()
        self._warn = partial(warn_once, self._warned)
        self._fraction = 0.0
        self._residues = 0
        self._file = RecordFile.of(sequences, FASTA_RECORD)
        stream: Iterator[Fragment]
        if isinstance(sequences, str | os.PathLike):
            stream = fragments.read_fragments(sequences, alphabet, format, self._note_fraction, self._warn)
        else:
            blocks = list(read_blocks(sequences, alphabet, format))
            stream = chain.from_iterable(map(fragments.fragments_of, blocks))
            self._residues = sum(int(block.starts[-1]) for block in blocks)
        opening = list(islice(stream, 1))
        self._stream = chain(iter(opening), stream)
        self.residues: float | None = self._residues or None
        """An estimate, or None for a pipe."""
        if not self.residues and (self._fraction or not opening):
            self.residues = sum(len(each.residues) for each in opening) / (self._fraction or 1)

    @property
    def expected_residues(self) -> float:
        return _UNKNOWN_RESIDUES if self.residues is None else self.residues

    def outlines(self, workers: flow.Processes) -> Iterator[Outline]:
        """The whole database, which can be gone through only once. `workers` must have been given `outline`."""
        if not (self._file and workers.forked):
            yield from (Outline.of(fragment, fragment) for fragment in self._stream)
            return
        starts = range(0, self._file.size, _OUTLINED_BYTES)
        for start, (outlines, faults) in zip(starts, workers.map(self.outline, starts), strict=True):
            if faults - self._warned:
                # Only reading from the start gives a message its line number, and the name of a long sequence.
                end = fragments.spans_of(self._file, start, start + _OUTLINED_BYTES)[-1].end
                text = Range(self._file, 0, end)
                deque(fragments.fragments_in(text, self._alphabet, self._format, self._warn), 0)
            yield from outlines

    def outline(self, start: int) -> tuple[list[Outline], set[str | None]]:
        """Outline the bytes of one step. Also returns the keys of their warnings, and None for an error."""
        assert self._file is not None
        faults: set[str | None] = set()
        outlines = []
        for span in fragments.spans_of(self._file, start, start + _OUTLINED_BYTES):
            try:
                fragment = fragments.read_span(
                    self._file, span, self._alphabet, self._format, lambda w: faults.add(w.key)
                )
            except InputError:
                return [], {None}
            outlines.append(Outline.of(fragment, span))
        return outlines, faults

    def read(self, span: Span) -> Fragment:
        assert self._file is not None
        return fragments.read_span(self._file, span, self._alphabet, self._format, lambda _: None)

    def _note_fraction(self, fraction: float) -> None:
        self._fraction = fraction

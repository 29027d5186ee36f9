"""Reads sequences of any length in fragments, so that a chromosome is never in memory as a whole.

FASTA is cut between lines, or inside a line of nothing but letters. Each part is parsed as a file of its own, under a
header that stands for the sequence which runs into it. Other formats are read a record at a time.
"""

from collections.abc import Callable, Generator, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.files import FilePath
from biolanes.files.reading import open_input
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats import reading
from biolanes.protein.formats.ranges import Range, RecordFile
from biolanes.protein.formats.sequences.reading import (
    Parser,
    Warn,
    blocks_in,
    checked_format,
    give_warning,
    warn_of_emptiness,
)
from biolanes.protein.records import Label, SequenceBlock

FRAGMENT_BYTES = 1 << 18
_STREAMED_BYTES = 1 << 20
"""A fragment of a stream may be larger, since it is parsed only once, whichever steps need it."""

_PROBE_BYTES = 1 << 14
_UNLIMITED = 1 << 40
_HEADER = b">-\r"  # It takes the place of text that was parsed already, and adds no line.


class Fragment(NamedTuple):
    """Consecutive residues, and the headers among them. Those before the first header belong to an earlier one."""

    residues: NDArray[np.uint8]
    starts: NDArray[np.int64]  # of the sequences whose headers it has
    text: bytes  # as in `SequenceBlock`
    text_starts: NDArray[np.int64]

    @classmethod
    def of(cls, block: SequenceBlock, skipped: int = 0) -> "Fragment":
        """A block, without the headers of so many sequences at its start."""
        residues = block.residues[: block.starts[-1]]
        return cls(residues, block.starts[skipped:-1], block.text, block.text_starts[skipped:])

    def label(self, index: int) -> Label:
        return SequenceBlock(0, *self).label(index)


class Span(NamedTuple):
    """The bytes of a FASTA file that hold a fragment."""

    start: int
    end: int


class Outline(NamedTuple):
    """What must be known of a fragment to cut a database."""

    size: int
    starts: NDArray[np.int64]
    last_label: Label | None
    source: Fragment | Span

    @classmethod
    def of(cls, fragment: Fragment, source: Fragment | Span) -> "Outline":
        count = len(fragment.starts)
        return cls(len(fragment.residues), fragment.starts, fragment.label(count - 1) if count else None, source)


def fragments_of(block: SequenceBlock) -> Iterator[Fragment]:
    """Cut sequences that are in memory."""
    size = int(block.starts[-1])
    bounds = [*range(0, max(size, 1), FRAGMENT_BYTES), size]
    headers = [*block.starts[:-1].searchsorted(bounds[:-1]).tolist(), len(block)]
    for (start, end), (first, last) in zip(pairwise(bounds), pairwise(headers), strict=True):
        labels = block.text_starts[first : last + 1]
        text = block.text[labels[0] : labels[-1]]
        yield Fragment(block.residues[start:end], block.starts[first:last] - start, text, labels - labels[0])


def read_fragments(
    path: FilePath,
    alphabet: Alphabet,
    format: str | None,
    progress: Callable[[float], None] | None = None,
    warn: Warn = give_warning,
) -> Generator[Fragment, None, None]:
    """`read_sequences`, in fragments."""
    format = checked_format(format)
    with open_input(path) as stream, reading.within_memory(stream.name):
        empty = True
        for fragment in fragments_in(stream, alphabet, format, warn):
            if progress and (fraction := stream.fraction_read()) is not None:
                progress(fraction)
            empty = False
            yield fragment
        if empty:
            warn_of_emptiness(stream.name)


def fragments_in(stream: reading.Source, alphabet: Alphabet, format: str | None, warn: Warn) -> Iterator[Fragment]:
    """`read_fragments` for text that is already open."""
    format = checked_format(format)
    window = reading.Window(stream, _STREAMED_BYTES)
    if not window.recognise() == reading.FASTA == reading.FORMATS[format or "fasta"]:
        yield from chain.from_iterable(map(fragments_of, blocks_in(window, alphabet, FRAGMENT_BYTES, format, warn)))
        return
    parser = Parser(window, reading.FASTA, alphabet, format, warn)
    is_continued = False
    while True:
        end = window.end
        is_long_line = end <= len(_HEADER) and window.text[len(_HEADER) : -reading.PADDING].isalpha()
        if is_long_line:
            end = len(window.text) - reading.PADDING
            window.text[end] = ord("\n")
        if end > len(_HEADER) or window.final:
            fragment = Fragment.of(parser.read_lines(end + is_long_line), skipped=is_continued)
            parser.cursor["line"] -= is_long_line
            if len(fragment.starts):
                parser.continued = fragment.label(len(fragment.starts) - 1).name
            yield fragment
            if window.final:
                return
            is_continued = True
            window.text[end - len(_HEADER) : end] = _HEADER
        window.advance(max(end - len(_HEADER), 0))


def spans_of(file: RecordFile, start: int, end: int) -> list[Span]:
    """The spans that start from about byte `start` up to about `end`, which are multiples of FRAGMENT_BYTES."""
    cuts: list[int] = []
    for offset in range(start, file.size, FRAGMENT_BYTES):
        if offset >= end and not cuts:
            return []
        if (cut := _cut_near(file, offset)) is not None:
            cuts.append(cut)
            if offset >= end:
                break
    else:
        cuts.append(file.size)
    return [Span(*ends) for ends in pairwise(cuts)]


def _cut_near(file: RecordFile, offset: int) -> int | None:
    """The start of the next line, or `offset` itself amid letters. There is none in a long line of another kind."""
    if not offset:
        return 0
    probe = bytearray(_PROBE_BYTES)
    file.read_into(memoryview(probe), offset)
    if (line_end := probe.find(b"\n")) >= 0:
        return offset + line_end + 1
    return offset if probe.isalpha() else None


def read_span(file: RecordFile, span: Span, alphabet: Alphabet, format: str | None, warn: Warn) -> Fragment:
    """The fragment that a span holds. Messages have neither the right line nor the first sequence's name."""
    window = reading.Window(Range(file, max(span.start - len(_HEADER), 0), span.end), _UNLIMITED)
    if span.start:
        window.text[: len(_HEADER)] = _HEADER
    parser = Parser(window, reading.FASTA, alphabet, checked_format(format), warn)
    return Fragment.of(parser.read_lines(window.end), skipped=bool(span.start))

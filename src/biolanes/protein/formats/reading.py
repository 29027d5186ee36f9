"""What the readers of models and sequences share: a moving window on a text file, and telling formats apart."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, LeniencyWarning
from biolanes.files.reading import zeros_in_text
from biolanes.protein.formats.kernels.parse_sequences import count_lines

PADDING = 256
"""How far past the end of their data the parsers may load and store whole vectors."""

LONGEST_RECORD = 1 << 30
LONGEST_ALIGNMENT = 1 << 34
"""The limits in bytes of text. One line of an alignment counts as a record."""

HOLE = bytes(4)
"""So many zeros mark a text as damaged. Shorter runs occur in descriptions, and the parsers refuse them elsewhere."""

PHYLIP_NAME = 10
"""The width of PHYLIP's column of names."""

MODELS = "profile HMMs"
BINARY_MODELS = "binary or pressed profile HMMs"
UTF_16 = "UTF-16 text"
FASTA = "FASTA sequences"
EMBL = "UniProt or EMBL records"
GENBANK = "GenBank records"
STOCKHOLM = "a Stockholm alignment"
CLUSTAL = "a Clustal alignment"
PHYLIP = "a PHYLIP alignment"
MSF = "an MSF alignment"
FASTQ = "FASTQ reads"

FORMATS = {
    **dict.fromkeys(("fasta", "afa", "a2m"), FASTA),
    **dict.fromkeys(("embl", "uniprot"), EMBL),
    **dict.fromkeys(("genbank", "ddbj"), GENBANK),
    **dict.fromkeys(("stockholm", "pfam"), STOCKHOLM),
    **dict.fromkeys(("clustal", "clustallike"), CLUSTAL),
}
"""The names that a sequence file's format may be given, which are HMMER's, and the content that each stands for."""

SWAPPED = "; are the arguments swapped?"

# These stay uncompiled, and the likeliest come first, because compiling them all would cost each run a millisecond.
_SIGNATURES = {
    FASTA: rb">",
    MODELS: rb"HMMER[23]",
    STOCKHOLM: rb"# STOCKHOLM",
    EMBL: rb"ID   ",
    GENBANK: rb"LOCUS |.*Genetic Sequence Data Bank",
    CLUSTAL: rb"CLUSTAL|.*multiple sequence alignment",
    BINARY_MODELS: rb"[\xb0-\xba]\xed\xed\xe8|\xe8\xed\xed[\xb0-\xba]|\xf3[\xe6\xf0][\xe2-\xe6]\xb3|\xd3\xd3\xc9\xb3",
    UTF_16: rb"\xff\xfe|\xfe\xff|(?:[\t-~]\0){4}",
    FASTQ: rb"@.*\n.*\n\+",
    PHYLIP: rb"\d+[ \t]+\d+(?:[ \t]+[ISis])?[ \t\r]*\n",
    MSF: rb"!![AN]A_MULTIPLE_ALIGNMENT|PileUp",
}
_SIGNATURE_BYTES = 1 << 14
_SHORT_TEXT = 1 << 14  # bytes that are counted faster than a kernel is called
_MOST_TITLE_LINES = 5
_NO_TITLE = rb"[A-Za-z*.-]+\s*\n|//"  # what could be the remains of a record whose start is lost
_BLANK = re.compile(rb"(?:\s++|\xef\xbb\xbf|(?!# STOCKHOLM)[#;].*)*+")


class Source(Protocol):
    """A stream such as `open_input` gives. It fills the buffer, unless it has come to its end."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int | None: ...

    def readinto(self, buffer: memoryview, /) -> int: ...


class Excerpt(NamedTuple):
    """Whole lines of a file."""

    name: str
    first_line: int
    lines: int
    text: bytearray  # followed by PADDING zeros


class Window:
    """A buffer that moves along a file. `text[:end]` is whole lines, each ending in a line feed.

    It is small enough to stay in the processor's cache, and grows only for a record that does not fit.
    """

    def __init__(self, stream: Source, size: int) -> None:
        self.stream = stream
        self.name = stream.name
        self.text = bytearray(min(size, stream.size + 1 if stream.size else size) + PADDING)
        self.end = 0
        self.final = False  # whether the file ends at `end`
        self.first_line = 1  # the number of the line on which the content starts
        self.dropped = 0  # and how many bytes come before it
        self._filled = 0
        self._taken = 0  # bytes read from the stream
        self._read()
        self._returns_end_lines = b"\n" not in self.text and b"\r" in self.text
        self._find_end()

    @property
    def array(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.text, np.uint8)

    def advance(self, used: int) -> None:
        """Drop the first `used` bytes and read on."""
        kept = memoryview(self.text)[used : self._filled]
        size = len(self.text) - PADDING
        if len(kept) == size:
            if size >= LONGEST_RECORD:
                raise InputError(f"{self.name}: one record is longer than the limit of {LONGEST_RECORD:,} bytes")
            self.text = bytearray(min(2 * size, LONGEST_RECORD) + PADDING)
        memoryview(self.text)[: len(kept)] = kept
        self._filled = len(kept)
        self._read()
        self._find_end()

    def cut_after(self, mark: bytes) -> int:
        """The end of the last line that starts with `mark`, or 0 if there is none. `mark` begins with a line feed."""
        last = self.text.rfind(mark, 0, self.end)
        return 0 if last < 0 else self.text.index(b"\n", last + 1) + 1

    def excerpts(self, mark: bytes | None) -> Iterator[Excerpt]:
        """Yield the rest of the file in parts, each of which ends at a line that starts with `mark`."""
        line = self.first_line
        text = bytearray()
        lines = 0
        while True:
            cut = self.cut_after(mark) if mark and not self.final else 0
            text += memoryview(self.text)[: cut or self.end]
            lines += line_count(self.text, cut or self.end)
            if len(text) > LONGEST_ALIGNMENT:
                raise InputError(f"{self.name}: one alignment is longer than the limit of {LONGEST_ALIGNMENT:,} bytes")
            if cut or self.final:
                text += bytes(PADDING)
                yield Excerpt(self.name, line, lines, text)
                line += lines
                text = bytearray()
                lines = 0
            if self.final:
                return
            self.advance(cut or self.end)

    def rest(self) -> Excerpt:
        """The rest of the file, in one piece."""
        return next(self.excerpts(None))

    def _read(self) -> None:
        room = memoryview(self.text)[self._filled : -PADDING]
        count = self.stream.readinto(room)
        self._filled += count
        self._taken += count
        self.final = count < len(room)
        self._refuse_holes(max(self._filled - count - len(HOLE), 0))
        if self.final and self.text.endswith(b"\n\0", 0, self._filled):  # MMseqs2 and HH-suite end an entry so
            self._filled -= 1

    def _refuse_holes(self, start: int) -> None:
        """Refuse a run of zeros. One that began in a title or a comment would silently hide the records it replaced."""
        first = self.text.find(0, start, self._filled)  # one byte is found many times faster than several
        hole = self.text.find(HOLE, first, self._filled) if first >= 0 else -1
        if hole >= 0 and self.opening(0) != BINARY_MODELS:
            raise zeros_in_text(self.name, self._taken - self._filled + hole)

    def _find_end(self) -> None:
        if self._returns_end_lines:
            self.text = self.text.replace(b"\r", b"\n")
        if self.final and self._filled and self.text[self._filled - 1] != ord("\n"):
            self.text[self._filled] = ord("\n")
            self._filled += 1
        self.end = self.text.rfind(b"\n", 0, self._filled) + 1

    def _drop(self, count: int) -> None:
        self.dropped += count
        self.first_line += self.text.count(b"\n", 0, count)
        if self.final:
            del self.text[:count]
            self.end = self._filled = self._filled - count
        else:
            self.advance(count)

    def recognise(self) -> str | None:
        """Move past blank lines, comments and a title to the content, and say what it looks like."""
        while start := skip_blank(self.text, 0, self._filled):
            self._drop(start if start < self._filled else self.end)
        if kind := self.opening(0):
            return kind
        for _ in range(_MOST_TITLE_LINES):
            if start == self.end or re.compile(_NO_TITLE).match(self.text, start):
                break
            start = skip_blank(self.text, self.text.index(b"\n", start), self.end)
            if kind := self.opening(start):
                self.skip_title(start)
                return kind
        return None

    def skip_title(self, end: int) -> None:
        message = f"{self.name}, line {self.first_line}: skipped the title {quote(self.text, 0)}"
        warnings.warn(message, LeniencyWarning, stacklevel=2)
        self._drop(end)

    def opening(self, start: int) -> str | None:
        """The kind of content whose signature stands at `start`, if any."""
        end = min(self._filled, start + _SIGNATURE_BYTES)
        for kind in _SIGNATURES:
            if _signature(kind).match(self.text, start, end):
                return kind
        return None

    def refusal(self, kind: str | None, expected: str, advice: str = "") -> InputError:
        """The error for a file that holds the wrong kind of content."""
        if kind == UTF_16:
            return InputError(f"{self.name}: is {kind}; save it as UTF-8")
        if kind:
            return InputError(f"{self.name}: holds {kind}, not {expected}{advice}")
        return InputError(f"{self.name}, line {self.first_line}: expected {expected}, but found {quote(self.text, 0)}")


@cache
def _signature(kind: str) -> re.Pattern[bytes]:
    return re.compile(_SIGNATURES[kind])


@contextmanager
def within_memory(name: str) -> Iterator[None]:
    """Report a failed allocation as bad input, since a cap on memory may be met before a limit on size is."""
    try:
        yield
    except MemoryError:
        raise InputError(f"{name}: one of its records does not fit in memory") from None


def line_count(text: bytes | bytearray, end: int) -> int:
    """How many line feeds there are before `end`."""
    if end < _SHORT_TEXT:
        return text.count(b"\n", 0, end)
    count = np.zeros(1, np.int64)
    count_lines(1, np.frombuffer(text, np.uint8, end), count)
    return int(count[0])


def skip_blank(text: bytes | bytearray, start: int, end: int) -> int:
    """The position after the white space, byte order marks and comment lines at `start`."""
    blank = _BLANK.match(text, start, end)
    assert blank is not None
    return blank.end()


def decode(text: bytes | bytearray) -> str:
    """Decode text so that bytes that are not UTF-8 survive, and names are written as they were read."""
    return text.decode(errors="surrogateescape")


def quote(text: bytes | bytearray, start: int) -> str:
    """Quote up to 30 bytes of the line at `start`, for an error message."""
    return repr(text[start : start + 30].split(b"\n")[0].rstrip().decode(errors="replace"))

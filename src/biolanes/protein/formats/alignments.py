"""Reads Stockholm and Clustal alignments as databases of unaligned sequences."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats import reading
from biolanes.protein.formats.symbols import coding, describe_stranger
from biolanes.protein.kernels.parse_sequences import BLANK
from biolanes.protein.records import SEQUENCE_PADDING, SequenceBlock

_Lines = Iterator[tuple[int, bytes]]


@dataclass(slots=True)
class _Row:
    accession: bytes = b""
    descriptions: list[bytes] = field(default_factory=list)
    residues: bytearray = field(default_factory=bytearray)
    columns: int = 0


class _Alignment:
    """The rows of one alignment, which may arrive interleaved. Gaps are dropped as they arrive."""

    def __init__(self, file: str, alphabet: Alphabet) -> None:
        self.file, self.alphabet = file, alphabet
        self.codes = coding(alphabet, "-._~").codes.tobytes()
        self.gaps = bytes(byte for byte, code in enumerate(self.codes) if code == BLANK)
        self.strangers = bytes(code > BLANK for code in self.codes)
        self.rows: dict[bytes, _Row] = {}

    def row(self, name: bytes) -> _Row:
        return self.rows.setdefault(name.replace(b"\0", b""), _Row())

    def extend(self, number: int, name: bytes, aligned: bytes) -> None:
        letters = aligned.translate(None, self.gaps)
        if (stranger := letters.translate(self.strangers).find(True)) >= 0:
            cause = describe_stranger(letters[stranger:], self.alphabet)
            raise InputError(f"{self.file}, line {number}: {reading.decode(name)} has {cause}")
        row = self.row(name)
        row.residues += letters.translate(self.codes)
        row.columns += len(aligned)

    def finish(self, number: int) -> Iterator[tuple[bytes, bytearray]]:
        """Each row's label and residues."""
        rows, self.rows = self.rows, {}
        width = max((row.columns for row in rows.values()), default=0)
        for name, row in rows.items():
            if row.columns != width:
                cause = f"{reading.decode(name)} has {row.columns} of the alignment's {width} columns"
                raise InputError(f"{self.file}, line {number}: {cause}")
            yield b"\0".join((name, row.accession, b" ".join(row.descriptions))), row.residues


def _lines(window: reading.Window) -> Iterator[bytes]:
    while True:
        yield from bytes(window.text[: window.end]).split(b"\n")[:-1]
        if window.final:
            return
        window.advance(window.end)


def _stockholm(lines: _Lines, alignment: _Alignment) -> Iterator[tuple[bytes, bytearray]]:
    for number, line in lines:
        words = line.removeprefix(b"\xef\xbb\xbf").split(None, 3)
        if not words:
            continue
        if words[0] == b"#=GS" and len(words) == 4:
            row = alignment.row(words[1])
            if words[2] == b"AC":
                row.accession = words[3].split()[0]
            elif words[2] == b"DE":
                row.descriptions.append(words[3].rstrip(b"\r"))
        elif words[0] == b"//":
            yield from alignment.finish(number)
        elif not words[0].startswith(b"#"):
            alignment.extend(number, words[0], b"".join(words[1:]))
    if alignment.rows:
        raise InputError(f"{alignment.file}, line {number}: the alignment is truncated: it does not end with //")


def _clustal(lines: _Lines, alignment: _Alignment) -> Iterator[tuple[bytes, bytearray]]:
    number, _ = next(lines)  # it names the program
    for number, line in lines:
        if len(words := line.split()) > 1 and not line[:1].isspace():  # the line of conservation marks is indented
            alignment.extend(number, words[0], words[1])  # a count of residues may follow
    yield from alignment.finish(number)


def _block(first: int, records: list[tuple[bytes, bytearray]]) -> SequenceBlock:
    labels, residues = zip(*records, strict=True)
    text_starts, starts = (np.cumsum([0, *map(len, parts)], dtype=np.int64) for parts in (labels, residues))
    padded = np.frombuffer(bytearray().join((*residues, bytes(SEQUENCE_PADDING))), np.uint8)
    return SequenceBlock(first, padded, starts, b"".join(labels), text_starts)


def read_unaligned(window: reading.Window, kind: str, alphabet: Alphabet, limit: int) -> Iterator[SequenceBlock]:
    """Blocks of at most `limit` residues and label bytes. One alignment at a time is held in memory."""
    parse = _stockholm if kind == reading.STOCKHOLM else _clustal
    first = size = 0
    records: list[tuple[bytes, bytearray]] = []
    for label, residues in parse(enumerate(_lines(window), window.first_line), _Alignment(window.name, alphabet)):
        if records and size + len(label) + len(residues) > limit:
            yield _block(first, records)
            first, size, records = first + len(records), 0, []
        records.append((label, residues))
        size += len(label) + len(residues)
    if records:
        yield _block(first, records)

"""Reads multiple alignments: whole, or as databases of unaligned sequences."""

import math
import os
import re
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files import FilePath, open_input
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.formats import reading
from biolanes.protein.formats.alignment_writers import PHYLIP_NAME
from biolanes.protein.formats.reading import decode
from biolanes.protein.formats.sequences import FORMATS
from biolanes.protein.formats.symbols import coding, describe_stranger
from biolanes.protein.formats.writing import encode
from biolanes.protein.kernels.parse_sequences import BLANK
from biolanes.protein.multiple import MASK, REFERENCE, STRUCTURE, Alignment
from biolanes.protein.records import SEQUENCE_PADDING, Label, SequenceBlock
from biolanes.protein.settings import CUTOFFS

GAPS = b"-._~"

_Lines = Iterator[tuple[int, bytes]]
_KINDS = {name: FORMATS[name] for name in ("stockholm", "pfam", "afa", "a2m", "clustal", "clustallike")}
_KINDS |= dict.fromkeys(("phylip", "phylips"), reading.PHYLIP)
_UNMARKED = ("selex", "psiblast")  # nothing in their content says what they are
_ENDINGS = {"a2m": "a2m", "a3m": "a2m", "slx": "selex", "selex": "selex", "pb": "psiblast"}
_SELEX_TAGS = {b"#=RF": REFERENCE, b"#=CS": STRUCTURE, b"#=MM": MASK}
_FIELDS = {b"ID": "name", b"AC": "accession", b"DE": "description"}
_CUTOFFS = {tag.encode(): kind for kind, tag in CUTOFFS.items()}
_NO_CUTOFF = -99999.0  # how HMMER writes a domain cutoff that was not given
_BOM = b"\xef\xbb\xbf"
_WINDOW_BYTES = 1 << 18


@dataclass(slots=True)
class _Row:
    name: bytes
    line: int  # the last on which it stands
    accession: bytes = b""
    descriptions: list[bytes] = field(default_factory=list)
    letters: bytes | bytearray = field(default_factory=bytearray)
    weight: float | None = None


class _Draft:
    """The rows of one alignment, which may arrive interleaved."""

    def __init__(self, file: str, alphabet: Alphabet) -> None:
        self.file, self.alphabet = file, alphabet
        self.allowed = np.flatnonzero(coding(alphabet, GAPS.decode()).codes <= BLANK).astype(np.uint8).tobytes()
        self.rows: dict[object, _Row] = {}
        self.annotation: dict[str, bytes] = {}
        self.fields: dict[str, Any] = {}

    def fault(self, number: int, cause: str) -> InputError:
        return InputError(f"{self.file}, line {number}: {cause}")

    def row(self, number: int, name: bytes) -> _Row:
        return self.rows.get(name) or self.rows.setdefault(name, _Row(name.replace(b"\0", b""), number))

    def extend(self, number: int, row: _Row, letters: bytes) -> None:
        if strangers := letters.translate(None, self.allowed):
            raise self.fault(number, f"{decode(row.name)} has {describe_stranger(strangers, self.alphabet)}")
        row.letters += letters
        row.line = number

    def number(self, line: int, what: bytes, text: bytes, least: float = -math.inf) -> float:
        try:
            if least <= (value := float(text.rstrip(b";"))) and math.isfinite(value):
                return value
        except ValueError:
            pass
        wanted = "a number" + f" of at least {least:g}" * math.isfinite(least)
        raise self.fault(line, f"{decode(what)} needs {wanted}, not {reading.quote(text, 0)}")

    def width(self, widths: list[int], number: int | None = None, advice: str = "") -> int:
        """The rows' common width. A row that differs is named, with its own line unless `number` gives one."""
        tally = Counter(widths)
        width = max(tally, key=lambda width: (tally[width], width), default=0)
        for row, own in zip(self.rows.values(), widths, strict=True):
            if own != width:
                relation = "of" if own < width else "columns, which is more than"
                cause = f"{decode(row.name)} has {own} {relation} the alignment's {width}{' columns' * (own < width)}"
                raise self.fault(number or row.line, cause + advice)
        return width

    def finish(self, number: int | None = None, advice: str = "") -> Alignment:
        rows = list(self.rows.values())
        width = self.width([len(row.letters) for row in rows], number, advice)
        for tag, marks in self.annotation.items():
            if len(marks) != width or not marks.isascii():
                raise self.fault(number or 0, f"#=GC {tag} needs an ASCII character for each of the {width} columns")
        weights = [row.weight for row in rows]
        alignment = Alignment(
            [Label(decode(row.name), decode(row.accession), decode(b" ".join(row.descriptions))) for row in rows],
            np.frombuffer(b"".join([row.letters for row in rows]), np.uint8).reshape(len(rows), width),
            self.annotation,
            weights=np.array(weights, np.float64) if weights.count(None) < len(rows) else None,  # None becomes NaN
            **self.fields,
        )
        self.rows, self.annotation, self.fields = {}, {}, {}
        return alignment


def _lines(window: reading.Window) -> _Lines:
    number = window.first_line
    while True:
        lines = bytes(window.text[: window.end]).split(b"\n")[:-1]
        yield from enumerate(lines, number)
        if window.final:
            return
        number += len(lines)
        window.advance(window.end)


def _markup(draft: _Draft, number: int, line: bytes) -> None:
    kind, tag, text = [*line.split(None, 2), b"", b""][:3]
    if kind == b"#=GS" and len(words := text.split(None, 1)) == 2:
        row = draft.row(number, tag)
        if words[0] == b"AC":
            row.accession = words[1].split()[0]
        elif words[0] == b"DE":
            row.descriptions.append(words[1].rstrip(b"\r"))
        elif words[0] == b"WT":
            row.weight = draft.number(number, b"WT", words[1].strip(), 0)
    elif kind == b"#=GC" and (name := decode(tag)) in (REFERENCE, MASK, STRUCTURE):
        draft.annotation[name] = draft.annotation.get(name, b"") + b"".join(text.split())
    elif kind == b"#=GF" and text and tag in _FIELDS:
        if tag != b"DE" and len(text.split()) > 1:
            raise draft.fault(number, f"#=GF {decode(tag)} must be one word, not {reading.quote(text, 0)}")
        draft.fields[_FIELDS[tag]] = decode(text.rstrip(b"\r") if tag == b"DE" else text.strip())
    elif kind == b"#=GF" and text and tag in _CUTOFFS and not text.startswith(b"undefined"):
        bits = [draft.number(number, tag, word) for word in text.split()[:2]]
        draft.fields.setdefault("cutoffs", {})[_CUTOFFS[tag]] = (*bits, _NO_CUTOFF)[:2]


def _stockholm(lines: _Lines, draft: _Draft, annotated: bool = True) -> Iterator[Alignment]:
    for number, line in lines:
        line = line.removeprefix(_BOM).lstrip()
        if line.startswith(b"#"):
            if line.startswith(b"#=GS") or (annotated and not line.startswith(b"#=GR")):
                _markup(draft, number, line)
        elif words := line.split():
            if words[0] == b"//":
                yield draft.finish(number)
            else:
                draft.extend(number, draft.row(number, words[0]), b"".join(words[1:]))
    if draft.rows:
        raise draft.fault(number, "the alignment is truncated: it does not end with //")


def _clustal(lines: _Lines, draft: _Draft) -> Iterator[Alignment]:
    number, _ = next(lines)  # it names the program
    for number, line in lines:
        if len(words := line.split()) > 1 and not line[:1].isspace():  # the line of conservation marks is indented
            draft.extend(number, draft.row(number, words[0]), words[1])  # a count of residues may follow
    yield draft.finish(number)


def _selex(lines: _Lines, draft: _Draft, psiblast: bool) -> Iterator[Alignment]:
    """Blocks of names and rows. In PSI-BLAST's form, upper case marks the model's columns."""
    for number, line in lines:
        name, *pieces = line.removeprefix(_BOM).split() or [b"#"]
        if name in _SELEX_TAGS:
            tag = _SELEX_TAGS[name]
            draft.annotation[tag] = draft.annotation.get(tag, b"") + b"".join(pieces)
        elif not name.startswith(b"#"):
            if len(pieces) != 1:
                raise draft.fault(number, "expected a name and a row, with - or . for each gap")
            draft.extend(number, draft.row(number, name), pieces[0])
    if not draft.rows:
        raise InputError(f"{draft.file}: holds no alignment")
    alignment = draft.finish()
    if psiblast:
        upper = ((alignment.letters >= ord("A")) & (alignment.letters <= ord("Z"))).any(axis=0)
        alignment.annotation[REFERENCE] = np.where(upper, b"x", b".").tobytes()
    yield alignment


def _phylip_rows(lines: list[tuple[int, bytes]], rows: int, width: int, draft: _Draft, interleaved: bool) -> Alignment:
    draft.rows, row = {}, None
    for place, (number, line) in enumerate(lines):
        if place < rows if interleaved else row is None or len(row.letters) >= width:
            row = draft.rows[len(draft.rows)] = _Row(b"_".join(line[:PHYLIP_NAME].replace(b"\0", b"").split()), number)
            line = line[PHYLIP_NAME:]
        elif interleaved:
            row = draft.rows[place % rows]
        assert row is not None
        draft.extend(number, row, b"".join(line.split()).replace(b"?", b"~"))
    alignment = draft.finish()
    if alignment.letters.shape != (rows, width) or not all(alignment.names):
        raise InputError(f"{draft.file}: does not hold the {rows} named rows of {width} columns that it announces")
    return alignment


def _phylip(lines: _Lines, draft: _Draft, format: str | None) -> Iterator[Alignment]:
    """Names fill the first ten columns. Rows are interleaved or one after another, whichever fits the counts."""
    rows, width = (max(int(word[:18]), 1) for word in next(lines)[1].split())
    filled, fitting, faults = [(number, line) for number, line in lines if line.strip()], [], []
    for interleaved in (format == "phylip",) if format else (True, False):
        try:
            fitting.append(_phylip_rows(filled, rows, width, draft, interleaved))
        except InputError as fault:
            faults.append(fault)
    if not fitting:
        raise faults[0]
    if not np.array_equal(fitting[0].letters, fitting[-1].letters):
        raise InputError(f"{draft.file}: may be interleaved or not; say which with --informat phylip or phylips")
    yield fitting[0]


def _fasta(lines: _Lines, draft: _Draft, a2m: bool) -> Iterator[Alignment]:
    for number, line in lines:
        line = line.removeprefix(_BOM).strip()
        if line.startswith(b">"):
            if not (words := line[1:].replace(b"\0", b"").split(None, 1)):
                raise draft.fault(number, "a record has no name")
            row = draft.rows[number] = _Row(words[0], number, descriptions=words[1:])  # names may repeat
        elif line and not line.startswith((b";", b"#")):
            draft.extend(number, row, b"".join(line.split()))
    if a2m:
        _pad_insertions(draft)
    yield draft.finish(advice="; align the sequences first, or if this is A2M, say so with --informat a2m")


def _pad_insertions(draft: _Draft) -> None:
    """In A2M, upper case and dashes are the model's columns, and the rows need not leave room for insertions."""
    rows = [np.frombuffer(row.letters.translate(None, b".Oo"), np.uint8) for row in draft.rows.values()]
    at_nodes = [np.flatnonzero((row < ord("a")) | (row > ord("z"))) for row in rows]
    room = np.zeros(draft.width(list(map(len, at_nodes)), advice=", not counting insertions") + 1, np.int64)
    runs = [np.diff(nodes, prepend=-1, append=len(row)) for row, nodes in zip(rows, at_nodes, strict=True)]
    for sizes in runs:  # a run is an insertion and the node after it
        np.maximum(room, sizes, out=room)
    ends = room.cumsum()

    def padded(columns: NDArray[Any], letters: Any) -> bytes:
        line = np.full(ends[-1] - 1, ord("."), np.uint8)
        line[columns] = letters
        return line.tobytes()

    for record, row, nodes, sizes in zip(draft.rows.values(), rows, at_nodes, runs, strict=True):
        columns = np.arange(len(row)) + (ends - room - sizes.cumsum() + sizes).repeat(sizes)[:-1]
        columns[nodes] = ends[:-1] - 1
        record.letters = padded(columns, row)
    draft.annotation[REFERENCE] = padded(ends[:-1] - 1, ord("x"))


def read_alignments(path: FilePath, *, format: str | None = None) -> Generator[Alignment, None, None]:
    """The alignments of a file, one at a time.

    Stockholm, aligned FASTA, Clustal and PHYLIP are recognised. A2M, SELEX and PSI-BLAST need `format`, or a name
    that ends in .a2m or .a3m, .slx or .selex, or .pb.
    """
    names = (*_KINDS, *_UNMARKED)
    if format is not None and (format := format.lower()) not in names:
        raise InputError(f"{format!r} is not an alignment format that can be read; these are: {', '.join(names)}")
    named = format or _ENDINGS.get(re.sub(r"\.(gz|bz2|xz|zst)$", "", os.fspath(path).lower()).rpartition(".")[2])
    with open_input(path) as stream:
        window, draft = reading.Window(stream, _WINDOW_BYTES), _Draft(stream.name, AMINO)
        if named in _UNMARKED:
            yield from _selex(_lines(window), draft, named == "psiblast")
            return
        kind = window.recognise()
        if window.final and not window.end:
            raise InputError(f"{stream.name}: holds no alignment")
        if format and kind != _KINDS[format]:
            raise window.refusal(kind, _KINDS[format])
        if kind == reading.FASTA:
            yield from _fasta(_lines(window), draft, named == "a2m")
        elif kind == reading.PHYLIP:
            yield from _phylip(_lines(window), draft, format)
        elif kind in (reading.STOCKHOLM, reading.CLUSTAL):
            yield from (_stockholm if kind == reading.STOCKHOLM else _clustal)(_lines(window), draft)
        else:
            advice = reading.SWAPPED if kind in (reading.MODELS, reading.BINARY_MODELS) else ""
            raise window.refusal(kind, "a Stockholm, aligned FASTA, A2M or Clustal alignment", advice)


def digitized(alignment: Alignment, alphabet: Alphabet) -> NDArray[np.uint8]:
    """(rows, columns): the letters as indices into `alphabet.symbols`."""
    table = coding(alphabet, "").codes.copy()
    table[ord("-")] = alphabet.gap
    codes = np.frombuffer(bytearray(alignment.letters.data).translate(table.data), np.uint8)
    if codes.max(initial=0) >= len(alphabet.symbols):
        row, column = divmod(int((codes >= len(alphabet.symbols)).argmax()), alignment.letters.shape[1])
        stranger = describe_stranger(alignment.letters[row, column:].tobytes(), alphabet)
        raise InputError(f"{alignment.labels[row].name} has {stranger}")
    return codes.reshape(alignment.letters.shape)


def _block(first: int, records: list[tuple[bytes, bytes]]) -> SequenceBlock:
    labels, residues = zip(*records, strict=True)
    text_starts, starts = (np.cumsum([0, *map(len, parts)], dtype=np.int64) for parts in (labels, residues))
    padded = np.frombuffer(bytearray().join((*residues, bytes(SEQUENCE_PADDING))), np.uint8)
    return SequenceBlock(first, padded, starts, b"".join(labels), text_starts)


def read_unaligned(window: reading.Window, kind: str, alphabet: Alphabet, limit: int) -> Iterator[SequenceBlock]:
    """Blocks of at most `limit` residues and label bytes. One alignment at a time is held in memory."""
    lines, draft, codes = _lines(window), _Draft(window.name, alphabet), coding(alphabet, GAPS.decode()).codes
    blanks = np.flatnonzero(codes == BLANK).astype(np.uint8).tobytes()
    first = size = 0
    records: list[tuple[bytes, bytes]] = []
    for alignment in _stockholm(lines, draft, False) if kind == reading.STOCKHOLM else _clustal(lines, draft):
        for words, row in zip(alignment.labels, alignment.letters, strict=True):
            label, residues = encode("\0".join(words)), row.tobytes().translate(codes.data, blanks)
            if records and size + len(label) + len(residues) > limit:
                yield _block(first, records)
                first, size, records = first + len(records), 0, []
            records.append((label, residues))
            size += len(label) + len(residues)
    if records:
        yield _block(first, records)

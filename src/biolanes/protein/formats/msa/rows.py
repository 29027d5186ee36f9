"""Turns the tables of the alignment parser into alignments, with their markup, or into error messages."""

import math
from collections import Counter, UserList
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.kernels import parse_alignments as kernel
from biolanes.protein.formats.kernels.gaps import measure_insertions, place_a2m_row
from biolanes.protein.formats.kernels.parse_sequences import Ends
from biolanes.protein.formats.msa.records import MASK, REFERENCE, STRUCTURE
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.formats.reading import PADDING, Excerpt, decode, line_count, quote
from biolanes.protein.formats.symbols import coding, describe_bad_symbol
from biolanes.protein.options import CUTOFFS
from biolanes.protein.records import Label

_COLUMN_TAGS = {tag.encode(): tag for tag in (REFERENCE, MASK, STRUCTURE)}
_SELEX_TAGS = {b"#=RF": REFERENCE, b"#=CS": STRUCTURE, b"#=MM": MASK}
_FIELDS = {b"ID": "name", b"AC": "accession", b"DE": "description"}
_CUTOFFS = {tag.encode(): kind for kind, tag in CUTOFFS.items()}
_NO_BREAK_SPACE = b"\xc2\xa0"
_NO_CUTOFF = -99999.0  # how HMMER writes a domain cutoff that was not given
_FAULTS = {
    kernel.NO_NAME: "a record has no name",
    kernel.NO_END: "the alignment is truncated: it does not end with //",
    kernel.NO_ROW: "expected a name and a row, with - or . for each gap",
    kernel.SPACES: "the row does not start under the one above; line them up, with - or . for each gap",
    kernel.TOO_MUCH: "there is more than the first line announces",
}


class Fault(InputError):
    """A fault in an alignment's text, with the position that the parser had reached."""

    position = 0


class Labels(UserList[Label]):
    """A list of labels that is decoded on first use, since decoding takes longer than parsing the rows."""

    @classmethod
    def stored(cls, text: NDArray[np.uint8], bounds: NDArray[np.int64]) -> "Labels":
        labels = cls.__new__(cls)
        labels._text = text
        labels._bounds = bounds
        return labels

    _text: NDArray[np.uint8]
    _bounds: NDArray[np.int64]

    @cached_property
    def data(self) -> list[Label]:  # type: ignore[override]
        text = self._text.tobytes()
        bounds = (self._bounds - self._bounds[0]).tolist()
        return [Label(*decode(text[start:end]).split("\0")) for start, end in pairwise(bounds)]

    def __len__(self) -> int:
        return len(self.data) if "data" in vars(self) else len(self._bounds) - 1

    def __copy__(self) -> "Labels":
        return Labels(self.data)


@cache
def _codes(alphabet: Alphabet, ignored: str, missing: str) -> NDArray[np.uint8]:
    codes = coding(alphabet, ignored).codes.copy()
    codes[list(map(ord, "-" + missing))] = alphabet.gap
    return codes


class Rows:
    """A text of whole alignments in one of the kernel's formats. `ignored` counts as white space in a row."""

    def __init__(
        self,
        excerpt: Excerpt,
        alphabet: Alphabet,
        format: int,
        ignored: str = "",
        start: int = 0,
        phylip: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        self.excerpt = excerpt
        self.alphabet = alphabet
        text = np.frombuffer(excerpt.text, np.uint8)
        lines = excerpt.lines + 2
        tables = self.tables = kernel.Tables(
            rows=np.empty(lines, kernel.Row),
            ends=np.empty(lines, Ends),
            notes=np.empty(lines, kernel.Note),
            alignments=np.empty(lines, kernel.Summary),
            links=np.empty(lines, kernel.Link),
            slots=np.zeros(2 << lines.bit_length(), np.int32),
            letters=np.empty(len(text), np.uint8),
            labels=np.empty(len(text) + 2 * lines, np.uint8),
            cursor=np.zeros(1, kernel.Cursor),
        )
        syntax = kernel.Syntax(format, _codes(alphabet, ignored, "?" * (format >= kernel.INTERLEAVED)), start, *phylip)
        kernel.parse_alignments(1, text, len(text) - PADDING, syntax, tables)
        self.cursor = tables.cursor[0]

    def fault(self, position: int, cause: str) -> Fault:
        name, first_line, _, text = self.excerpt
        fault = Fault(f"{name}, line {first_line + line_count(text, position)}: {cause}")
        fault.position = position
        return fault

    def _name(self, row: int) -> str:
        entry = self.tables.rows[row]
        return decode(self.excerpt.text[entry["name"] : entry["name_end"]])

    def _ragged(self, first: int, widths: NDArray[np.int64], position: int | None, advice: str) -> Fault:
        """The error for the first row of an unusual width. It gives that row's line, or the line of `position`."""
        tally = Counter(widths.tolist())
        width = max(tally, key=lambda width: (tally[width], width))
        row = int(np.argmax(widths != width))
        if widths[row] < width:
            cause = f"{self._name(first + row)} has {widths[row]} of the alignment's {width} columns"
        else:
            cause = f"{self._name(first + row)} has {widths[row]} columns, which is more than the alignment's {width}"
        return self.fault(position or int(self.tables.rows["last"][first + row]), cause + advice)

    def spans(self, advice: str | None = "") -> Iterator[tuple[int, int, list[tuple[int, int, int]], int, int]]:
        """Yield each alignment's bounds among the rows, its notes, its end and its width. Then raise any fault.

        Rows of unequal width are refused with `advice` after the message, unless `advice` is None.
        """
        tables = self.tables
        first = 0
        first_note = 0
        cursor = self.cursor
        status = int(cursor["status"])
        position = int(cursor["position"])
        notes = tables.notes[: cursor["notes"]].tolist()
        for last, last_note, end, width in tables.alignments[: cursor["alignments"]].tolist():
            if width < 0 and advice is not None:
                closing = end if self.excerpt.text.startswith(b"//", end) else None
                raise self._ragged(first, np.diff(tables.ends["residues"][first : last + 1]), closing, advice)
            yield first, last, notes[first_note:last_note], end, width
            first = last
            first_note = last_note
        if status == kernel.BAD_SYMBOL:
            bad_symbol = describe_bad_symbol(self.excerpt.text[position : position + 4], self.alphabet)
            raise self.fault(position, f"{self._name(cursor['row'])} has {bad_symbol}")
        if status != kernel.DONE:
            raise self.fault(position, _FAULTS[status])

    def _labels(self, first: int, last: int) -> Any:
        bounds = self.tables.ends["label"][first : last + 1]
        return Labels.stored(self.tables.labels[bounds[0] : bounds[-1]], bounds)

    def alignments(self, advice: str = "") -> Iterator[Alignment]:
        start = 0
        for first, last, notes, end, width in self.spans(advice):
            annotation, fields = self._markup(notes, first, last)
            for tag, marks in annotation.items():
                if len(marks) != width or not marks.isascii():
                    raise self.fault(end, f"#=GC {tag} needs an ASCII character for each of the {width} columns")
            letters = self.tables.letters[start : start + (last - first) * width].reshape(last - first, width)
            start += letters.size
            yield Alignment(self._labels(first, last), letters, annotation, **fields)

    def with_insertions(self) -> Alignment:
        """Read the rows as A2M, in which upper case and dashes are consensus columns and insertions are unpadded."""
        ((_, rows, *_),) = self.spans(None)
        letters = self.tables.letters
        ends = self.tables.ends[: rows + 1]
        room = np.zeros(np.diff(ends["residues"]).max() + 1, np.int64)
        nodes = np.empty(rows, np.int64)
        measure_insertions(rows, letters, ends, room, nodes)
        if nodes.min() < nodes.max():
            raise self._ragged(0, nodes, None, ", not counting insertions")
        columns = (room[: nodes[0] + 1] + 1).cumsum() - 1
        padded, reference = (np.full(shape, ord("."), np.uint8) for shape in ((rows, columns[-1]), columns[-1]))
        place_a2m_row(rows, letters, ends, columns, padded)
        reference[columns[:-1]] = ord("x")
        return Alignment(self._labels(0, rows), padded, {REFERENCE: reference.tobytes()})

    def _markup(
        self, notes: list[tuple[int, int, int]], first: int, last: int
    ) -> tuple[dict[str, bytes], dict[str, Any]]:
        """The annotation of the columns, and the other fields of an `Alignment`."""
        annotation: dict[str, bytes] = {}
        fields: dict[str, Any] = {}
        for start, end, row in notes:
            line = bytes(self.excerpt.text[start:end])
            words = line.replace(_NO_BREAK_SPACE, b" ").split(None, 2)
            kind, tag, text = [*words, b"", b""][:3]
            if name := _COLUMN_TAGS.get(tag) if kind == b"#=GC" else _SELEX_TAGS.get(kind):
                marks = text if kind == b"#=GC" else tag + text
                annotation[name] = annotation.get(name, b"") + b"".join(marks.split())
            elif kind == b"#=GS":
                if "weights" not in fields:
                    fields["weights"] = np.full(last - first, np.nan)
                fields["weights"][row - first] = self._number(start, b"WT", text[2:].strip(), 0)
            elif text and tag in _FIELDS:
                if tag != b"DE" and len(text.split()) > 1:
                    raise self.fault(start, f"#=GF {decode(tag)} must be one word, not {quote(text, 0)}")
                fields[_FIELDS[tag]] = decode(text.rstrip(b"\r") if tag == b"DE" else text.strip())
            elif text and tag in _CUTOFFS and not text.startswith(b"undefined"):
                bits = [self._number(start, tag, word) for word in text.split()[:2]]
                fields.setdefault("cutoffs", {})[_CUTOFFS[tag]] = (*bits, _NO_CUTOFF)[:2]
        return annotation, fields

    def _number(self, position: int, what: bytes, text: bytes, least: float = -math.inf) -> float:
        try:
            if least <= (value := float(text.rstrip(b";"))) and math.isfinite(value):
                return value
        except ValueError:
            pass
        wanted = "a number" + f" of at least {least:g}" * math.isfinite(least)
        raise self.fault(position, f"{decode(what)} needs {wanted}, not {quote(text, 0)}")

"""Reads multiple alignments: whole, or as databases of unaligned sequences."""

import os
import re
from collections.abc import Generator, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.files.reading import open_input
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.formats import reading
from biolanes.protein.formats.kernels import parse_alignments as kernel
from biolanes.protein.formats.kernels.gaps import drop_gaps
from biolanes.protein.formats.msa.records import REFERENCE
from biolanes.protein.formats.msa.rows import Fault, Rows
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.formats.reading import FORMATS
from biolanes.protein.formats.symbols import coding, describe_bad_symbol
from biolanes.protein.records import SEQUENCE_PADDING, SequenceBlock

GAPS = b"-._~"

_KINDS = {name: FORMATS[name] for name in ("stockholm", "pfam", "afa", "a2m", "clustal", "clustallike")}
_KINDS["a3m"] = reading.FASTA
_KINDS |= dict.fromkeys(("phylip", "phylips"), reading.PHYLIP)
_UNMARKED = {"selex": kernel.SELEX, "psiblast": kernel.PSIBLAST}  # nothing in their content says what they are
_ENDINGS = {"a2m": "a2m", "a3m": "a3m", "slx": "selex", "selex": "selex", "pb": "psiblast"}
_ORDERS = {
    "phylip": [kernel.INTERLEAVED],
    "phylips": [kernel.SEQUENTIAL],
    None: [kernel.INTERLEAVED, kernel.SEQUENTIAL],
}
_DIGITS = "0123456789"  # Clustal and PHYLIP may number their residues
# Lines that are not a name and a row, and a blank one. They are a title unless a first word names a row further on.
_TITLE = rb"\s*+(?:[ \t]*+(?!\S++[ \t]++[\w.~*-]++\s*\n)[^#\s].*+\n){1,5}[ \t\r]*+\n"
# HH-suite's rows of secondary structure, its confidence and solvent accessibility.
_STRUCTURE_ROW = rb">(?<![^\n]>)(?:ss_pred|ss_conf|ss_dssp|sa_dssp)(?!\S).*+(?:\n(?![ \t]*>|\0).*+)*+"
_WINDOW_BYTES = 1 << 18


def read_alignments(path: FilePath, *, format: str | None = None) -> Generator[Alignment, None, None]:
    """The alignments of a file, one at a time.

    Stockholm, aligned FASTA, Clustal and PHYLIP are recognised. A2M, A3M, SELEX and PSI-BLAST need `format`, or a name
    that ends in .a2m or .a3m, .slx or .selex, or .pb.
    """
    if format is not None and (format := format.lower()) not in _KINDS and format not in _UNMARKED:
        names = ", ".join((*_KINDS, *_UNMARKED))
        raise InputError(f"{format!r} is not an alignment format that can be read; these are: {names}")
    named = format or _ENDINGS.get(re.sub(r"\.(gz|bz2|xz|zst)$", "", os.fspath(path).lower()).rpartition(".")[2])
    with open_input(path) as stream, reading.within_memory(stream.name):
        empty = True
        for alignment in _alignments(reading.Window(stream, _WINDOW_BYTES), format, named):
            empty = False
            yield alignment
        if empty:
            raise InputError(f"{stream.name}: holds no alignment")


def _alignments(window: reading.Window, format: str | None, named: str | None) -> Iterable[Alignment]:
    """Read the window's alignments. `named` is `format`, or else the format that the file's name suggests."""
    if named in _UNMARKED:
        return _unmarked(window, _UNMARKED[named])
    kind = window.recognise()
    if window.final and not window.end:
        return []
    if format and kind != _KINDS[format]:
        raise window.refusal(kind, _KINDS[format])
    if kind == reading.FASTA and named in ("a2m", "a3m"):
        excerpt = _without_structure(window.rest())
        return [Rows(excerpt, AMINO, kernel.FASTA, ".Oo").with_insertions()] if b">" in excerpt.text else []
    if kind == reading.FASTA:
        advice = "; align the sequences first, or if this is A2M, say so with --informat a2m"
        return Rows(window.rest(), AMINO, kernel.FASTA).alignments(advice)
    if kind == reading.PHYLIP:
        return [_phylip(window.rest(), _ORDERS[format])]
    if kind in (reading.STOCKHOLM, reading.CLUSTAL):
        return (each for rows in _named_rows(window, kind, AMINO) for each in rows.alignments())
    formats = "a Stockholm, aligned FASTA, A2M, Clustal or PHYLIP alignment"
    if kind is None:
        raise window.refusal(kind, f"{formats} (SELEX and PSI-BLAST need --informat)")
    raise window.refusal(kind, formats, reading.SWAPPED if kind in (reading.MODELS, reading.BINARY_MODELS) else "")


def _without_structure(excerpt: reading.Excerpt) -> reading.Excerpt:
    """Blank out A3M's rows of structure annotation and a closing NUL. Every line keeps its number."""
    text = excerpt.text
    end = len(text) - reading.PADDING
    if (closing := text.rfind(0, max(end - 3, 0), end)) >= 0 and text[closing + 1 : end].isspace():
        text[closing] = ord(" ")
    if text.find(b"\0>", 0, end) >= 0:
        raise InputError(f"{excerpt.name}: holds several alignments with NUL bytes between them; give each a file")
    for row in list(re.finditer(_STRUCTURE_ROW, text)):
        text[row.start() : row.end()] = re.sub(rb".", b" ", row[0])
    return excerpt


def _named_rows(window: reading.Window, kind: str, alphabet: Alphabet) -> Iterator[Rows]:
    if kind == reading.STOCKHOLM:
        return (Rows(excerpt, alphabet, kernel.STOCKHOLM) for excerpt in window.excerpts(b"\n//"))
    excerpt = window.rest()  # its first line names the program
    return iter([Rows(excerpt, alphabet, kernel.CLUSTAL, _DIGITS, excerpt.text.index(b"\n") + 1)])


def _unmarked(window: reading.Window, format: int) -> Iterator[Alignment]:
    """Read SELEX or PSI-BLAST blocks of names and rows. In PSI-BLAST's, upper case marks the consensus columns."""
    if (kind := window.opening(0)) in (reading.UTF_16, reading.MODELS, reading.FASTA):
        raise window.refusal(kind, "blocks of names and rows")
    if (title := re.compile(_TITLE).match(window.text, 0, window.end)) and title.end() < window.end:
        words = [line.split()[0] for line in title[0].splitlines() if line.strip()]
        if not any(b"\n" + word in window.text[title.end() - 1 : window.end] for word in words):
            window.skip_title(title.end())
    for alignment in Rows(window.rest(), AMINO, format).alignments():
        if format == kernel.PSIBLAST:
            upper = (alignment.letters - np.uint8(ord("A"))).min(axis=0) < 26
            alignment.annotation[REFERENCE] = np.where(upper, b"x", b".").tobytes()
        yield alignment


def _phylip(excerpt: reading.Excerpt, orders: list[int]) -> Alignment:
    """Read PHYLIP, in whichever variant fits the announced counts.

    Names may fill ten columns or be one word, and rows may be interleaved or sequential.
    """
    start = excerpt.text.index(b"\n") + 1
    rows, columns = (max(int(word[:18]), 1) for word in excerpt.text[:start].split()[:2])
    fitting: list[Alignment] = []
    faults: list[Fault] = []
    for order in orders:
        for name_columns in reading.PHYLIP_NAME, 0:
            parsed = Rows(excerpt, AMINO, order, _DIGITS, start, (rows, columns, name_columns))
            try:
                found = list(parsed.alignments())
                if not found or found[0].letters.shape != (rows, columns):
                    raise parsed.fault(0, f"does not hold the {rows} named rows of {columns} columns that it announces")
                fitting += found
            except Fault as fault:
                faults.append(fault)
            if not parsed.cursor["not_words"] and parsed.cursor["status"] != kernel.NO_NAME:
                break
    if not fitting:
        raise max(faults, key=lambda fault: fault.position or len(excerpt.text))  # of the reading that came furthest
    if not all(np.array_equal(fitting[0].letters, other.letters) for other in fitting[1:]):
        advice = "pad the names to ten columns, and say which with --informat phylip or phylips"
        raise InputError(f"{excerpt.name}: may be interleaved or not; {advice}")
    return fitting[0]


def digitize(alignment: Alignment, alphabet: Alphabet) -> NDArray[np.uint8]:
    """Convert the letters to indices into `alphabet.symbols`, as (rows, columns)."""
    table = coding(alphabet, "").codes.copy()
    table[ord("-")] = alphabet.gap
    codes = np.frombuffer(bytearray(alignment.letters.data).translate(table.data), np.uint8)
    if codes.max(initial=0) >= len(alphabet.symbols):
        row, column = divmod(int((codes >= len(alphabet.symbols)).argmax()), alignment.letters.shape[1])
        bad_symbol = describe_bad_symbol(alignment.letters[row, column:].tobytes(), alphabet)
        raise InputError(f"{alignment.labels[row].name} has {bad_symbol}")
    return codes.reshape(alignment.letters.shape)


def read_unaligned(window: reading.Window, kind: str, alphabet: Alphabet, limit: int) -> Iterator[SequenceBlock]:
    """Read alignments as a database without gaps, in blocks of at most `limit` residues and label bytes."""
    codes = coding(alphabet, GAPS.decode()).codes
    before = 0
    for rows in _named_rows(window, kind, alphabet):
        count = max((span[1] for span in rows.spans()), default=0)
        tables = rows.tables
        ends = tables.ends[: count + 1]
        drop_gaps(1, codes, tables.letters, ends)
        first = 0
        sizes = ends["residues"] + ends["label"]
        while first < count:
            last = max(int(sizes.searchsorted(sizes[first] + limit, "right")) - 1, first + 1)
            starts = ends["residues"][first : last + 1]
            label_starts = ends["label"][first : last + 1]
            residues = np.concatenate([tables.letters[starts[0] : starts[-1]], np.zeros(SEQUENCE_PADDING, np.uint8)])
            labels = tables.labels[label_starts[0] : label_starts[-1]].tobytes()
            yield SequenceBlock(before + first, residues, starts - starts[0], labels, label_starts - label_starts[0])
            first = last
        before += count

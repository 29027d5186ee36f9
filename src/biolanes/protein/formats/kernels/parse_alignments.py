"""Parses a text of whole alignments into their rows' letters and labels.

The lines of a row may lie anywhere in its alignment, so they are first linked in a chain, and copied when the alignment
ends. Vectors are loaded and stored whole: the text, the letters and the labels need a vector of room past their ends.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.protein.formats.kernels.parse_sequences import BLANK, Ends, copy_description, line_end, skip_invisible

STOCKHOLM, FASTA, CLUSTAL, SELEX, PSIBLAST, INTERLEAVED, SEQUENTIAL = range(7)
"""The formats. The last two are PHYLIP's."""

DONE, BAD_SYMBOL, NO_NAME, NO_END, NO_ROW, SPACES, TOO_MUCH = range(7)
"""Why the parser stopped."""

_NEWLINE, _SPACE, _HASH, _EQUALS, _SLASH, _SEMICOLON, _TITLE, _STAR, _COLON, _POINT, _DASH = b"\n #=/;>*:.-"
_QUERY, _TILDE, _UNDERSCORE, _A, _NO_BREAK = b"?~_A\xc2"
_GS, _GF, _GC, _AC, _DE, _WT, _RF, _MM, _CS, _SS, _ID, _GA, _NC, _TC, _HEADING = (
    int.from_bytes(word, "little") for word in b"#=GS #=GF #=GC AC DE WT RF MM CS SS_cons ID GA NC TC STOCKHO".split()
)
_UPPER_CASE = 0xDF


class Cursor(ln.Record):
    """The parser's state."""

    status: int
    position: int  # of the current line, or of the fault
    row: int  # the current row, or that of the fault
    alignments: int  # how many entries of these four tables are filled
    rows: int
    notes: int
    links: int
    not_words: int  # how many names in PHYLIP's ten columns are not simply their line's first word
    first: int  # the first row of the current alignment
    recurred: int  # whether a name has come a second time, so that the first block is over
    filled: int  # how many letters the current row of sequential PHYLIP has
    column: int  # where the letters of the previous SELEX line start
    gap: int  # and how much white space comes before them


class Link(ln.Record):
    """One line of a chain."""

    position: int
    next: int  # 0 ends the chain


class Chain(ln.Record):
    """A linked list of the lines that make up a row's letters or its description. Link 0 stands for none."""

    first: int
    last: int


class Row(ln.Record):
    """Where the parts of a row lie in the text."""

    name: int
    name_end: int
    last: int  # a position on its last line
    accession: int  # 0 if it has none
    letters: Chain
    description: Chain


class Note(ln.Record):
    """A line of markup, which the caller parses."""

    start: int
    end: int
    row: int


class Summary(ln.Record):
    """Where an alignment ends in the tables and in the text."""

    rows: int
    notes: int
    text: int
    width: int  # -1 if its rows differ in length


class Syntax(NamedTuple):
    """How to read the text."""

    format: int
    codes: ln.Array1[np.uint8]  # (256,): below BLANK for what a row may hold, and BLANK for what is dropped
    start: int  # where the first line to be read starts
    rows: int  # how many PHYLIP's first line announces
    columns: int  # likewise
    name_columns: int  # the width of PHYLIP's names, or 0 if a name is its line's first word


class Tables(NamedTuple):
    """The parser's results. The first five need an entry for each line of the text, and two more."""

    rows: ln.Array1[Row]
    ends: ln.Array1[Ends]  # entry 0 is zeros, and entry r + 1 is row r's
    notes: ln.Array1[Note]
    alignments: ln.Array1[Summary]
    links: ln.Array1[Link]
    slots: ln.Array1[np.int32]  # a hash table from names to their rows + 1: zeros at first, a power of two of them
    letters: ln.Array1[np.uint8]
    labels: ln.Array1[np.uint8]  # as in `SequenceBlock`
    cursor: ln.Array1[Cursor]  # one, of zeros at first


def skip_blanks(text: ln.Array1[np.uint8], at: int) -> int:
    """Skip white space within a line, no-break spaces and byte order marks included."""
    while True:
        at = skip_invisible(text, at + ln.first_of(ln.load(text, at) != _SPACE))
        if text[at] == 0 or text[at] == _NEWLINE or (text[at] > _SPACE and skip_invisible(text, at) == at):
            return at
        at += text[at] <= _SPACE


def word_end(text: ln.Array1[np.uint8], at: int) -> int:
    while True:
        characters = ln.load(text, at)
        at += ln.first_of((characters <= _SPACE) | (characters == _NO_BREAK))
        if text[at] <= _SPACE or (text[at] == _NO_BREAK and skip_invisible(text, at) > at):
            return at
        at += 1


def tag_at(text: ln.Array1[np.uint8], at: int) -> tuple[int, int]:
    """Read a word's first seven bytes as an integer. Returns it, and where the next word starts."""
    end = word_end(text, at)
    return ln.view_as(text[at:], np.int64)[0] & (1 << 8 * min(end - at, 7)) - 1, skip_blanks(text, end)


def is_named(text: ln.Array1[np.uint8], row: Row, name: int, end: int) -> bool:
    """Whether the row's name equals text[name:end]."""
    if row.name_end - row.name != end - name:
        return False
    for offset in range(0, end - name, ln.count()):
        same = ln.first_of(ln.load(text, name + offset) != ln.load(text, row.name + offset))
        if same < min(end - name - offset, ln.count()):
            return False
    return True


def new_row(out: Tables, name: int, end: int) -> None:
    """Add a row whose name is text[name:end], and make it the current row."""
    cursor = out.cursor[0]
    cursor.row = cursor.rows
    cursor.rows += 1
    row = out.rows[cursor.row]
    row.name = name
    row.name_end = end
    row.last = name
    row.accession = 0
    row.letters.first = row.letters.last = 0
    row.description.first = row.description.last = 0


def current_row(out: Tables) -> Row:
    return out.rows[out.cursor[0].row]


def find_row(text: ln.Array1[np.uint8], out: Tables, name: int, end: int, unique: bool) -> None:
    """Make the row of this name the current one, adding it if it is new.

    Unless names are `unique`, the first block may repeat any name but its first, and each repeat is a row of its own.
    """
    cursor = out.cursor[0]
    if cursor.row + 1 < cursor.rows and is_named(text, out.rows[cursor.row + 1], name, end):
        cursor.row += 1
        return
    slot = 0
    for at in range(name, end):
        slot = (slot ^ text[at]) * 0x9E3779B97F4A7C1
    slot = slot >> 32 & len(out.slots) - 1
    while out.slots[slot] > cursor.first:  # the rows of earlier alignments count as empty slots
        row = out.slots[slot] - 1
        if is_named(text, out.rows[row], name, end):
            cursor.recurred |= unique or row == cursor.first
            cursor.row = row
            if not cursor.recurred:
                new_row(out, name, end)
            return
        slot = slot + 1 & len(out.slots) - 1
    new_row(out, name, end)
    out.slots[slot] = cursor.rows


def link(out: Tables, chain: Chain, at: int) -> None:
    """Append the rest of a line to a chain."""
    cursor = out.cursor[0]
    cursor.links += 1
    new = cursor.links
    out.links[new].position = at
    out.links[new].next = 0
    out.links[chain.last].next = new  # for an empty chain this is link 0, which is never followed
    chain.first = chain.first or new
    chain.last = new


def link_letters(out: Tables, at: int) -> None:
    """Append the rest of a line to the current row's letters."""
    row = current_row(out)
    link(out, row.letters, at)
    row.last = at


def add_note(text: ln.Array1[np.uint8], out: Tables, at: int) -> None:
    """Keep a line of markup for the caller."""
    entry = out.notes[out.cursor[0].notes]
    entry.start = at
    entry.end = line_end(text, at)
    entry.row = out.cursor[0].row
    out.cursor[0].notes += 1


def copy_letters(
    text: ln.Array1[np.uint8], at: int, codes: ln.Array1[np.uint8], letters: ln.Array1[np.uint8], size: int
) -> tuple[int, int]:
    """Copy letters up to the line feed or a bad symbol. Returns the new `at` and `size`."""
    point = _POINT if codes[_POINT] < BLANK else _DASH
    while True:
        characters = ln.load(text, at)
        ln.store(letters, size, characters)
        odd = ln.lookup(codes, _A, ln.minimum((characters & _UPPER_CASE) - _A, 26), 32) >= BLANK
        stops = ln.bits_of(odd & (characters != _DASH) & (characters != point))
        count = int(np.int64(ln.trailing_zeros(stops)))
        at += count
        size += count
        if text[at] == _NEWLINE:
            return at, size
        if codes[text[at]] < BLANK:
            letters[size] = _TILDE if text[at] == _QUERY else text[at]
            at += 1
            size += 1
        elif codes[text[at]] == BLANK:
            at += 1
        elif skip_invisible(text, at) > at:
            at = skip_invisible(text, at)
        else:
            return at, size


def copy_label(text: ln.Array1[np.uint8], format: int, out: Tables, row: Row, size: int) -> int:
    """Write a row's name, accession and description to the labels at `size`, and return the new size."""
    labels = out.labels
    for at in range(row.name, row.name_end):  # only PHYLIP's names have spaces
        labels[size] = text[at] if text[at] > _SPACE else _UNDERSCORE
        size += text[at] > _SPACE or text[at + 1] > _SPACE
    labels[size] = 0
    size += 1
    for at in range(row.accession, word_end(text, row.accession) if row.accession else 0):
        labels[size] = text[at]
        size += 1
    labels[size] = 0
    size += 1
    line = row.description.first
    while line:
        _, size = copy_description(text, out.links[line].position, labels, size)
        while format == FASTA and 0 < labels[size - 1] <= _SPACE:
            size -= 1
        line = out.links[line].next
        labels[size] = _SPACE
        size = size + (line > 0)
    return size


def finish_alignment(text: ln.Array1[np.uint8], syntax: Syntax, out: Tables, at: int) -> int:
    """Copy the rows of the alignment that ends at `at`. Of several bad symbols, the first in the text is reported."""
    cursor = out.cursor[0]
    status = DONE
    width = 0
    for row in range(cursor.first, cursor.rows):
        size = out.ends[row].residues
        line = out.rows[row].letters.first
        while line:
            stop, size = copy_letters(text, out.links[line].position, syntax.codes, out.letters, size)
            if text[stop] != _NEWLINE and (status == DONE or stop < cursor.position):
                status = BAD_SYMBOL
                cursor.position = stop
                cursor.row = row
            line = out.links[line].next
        width = size - out.ends[row].residues if row == cursor.first or size - out.ends[row].residues == width else -1
        out.ends[row + 1].residues = size
        out.ends[row + 1].label = copy_label(text, syntax.format, out, out.rows[row], out.ends[row].label)
    if status == DONE:
        entry = out.alignments[cursor.alignments]
        entry.rows = cursor.rows
        entry.notes = cursor.notes
        entry.text = at
        entry.width = width
        cursor.alignments += 1
        cursor.first = cursor.rows
        cursor.row = cursor.rows
    return status


def stockholm_markup(text: ln.Array1[np.uint8], out: Tables, at: int) -> int:
    """Parse a Stockholm line that starts with #. Returns a status."""
    kind, second = tag_at(text, at)
    tag, third = tag_at(text, second)
    if kind == _GS:
        tag, value = tag_at(text, third)
        if text[value] != _NEWLINE:
            find_row(text, out, second, word_end(text, second), True)
            if tag == _AC:
                current_row(out).accession = value
            elif tag == _DE:
                link(out, current_row(out).description, value)
            elif tag == _WT:
                add_note(text, out, at)
    elif (kind == _GC and tag in (_RF, _MM, _SS)) or (kind == _GF and tag in (_ID, _AC, _DE, _GA, _NC, _TC)):
        add_note(text, out, at)
    elif kind == _HASH and tag == _HEADING and out.cursor[0].rows > out.cursor[0].first:
        return NO_END
    return DONE


def is_conservation(text: ln.Array1[np.uint8], at: int) -> bool:
    """Whether a line has only the marks that Clustal puts under a block."""
    while text[at] in (_STAR, _COLON, _POINT):
        at = skip_blanks(text, at + 1)
    return text[at] == _NEWLINE


def is_misaligned(text: ln.Array1[np.uint8], cursor: Cursor, line: int, end: int, letters: int) -> bool:
    """Whether this row or the one above is pushed to the right by spaces, which SELEX takes as gaps."""
    column = 0
    gap = letters - end
    for at in range(line, letters):
        column += text[at] & 0xC0 != 0x80 and text[at] != 0xEF  # characters, but for a byte order mark
    pushed = cursor.column > 0 and (column - cursor.column) * (gap - cursor.gap) > 0
    cursor.column = column if text[letters - 1] == _SPACE else 0
    cursor.gap = gap
    return pushed and text[letters - 1] == _SPACE


def named_line(text: ln.Array1[np.uint8], syntax: Syntax, out: Tables, line: int, at: int) -> int:
    """Parse a line of Stockholm, Clustal, SELEX or PSI-BLAST, whose rows' lines start with their names."""
    format = syntax.format
    if format == STOCKHOLM and text[at] == _SLASH and text[at + 1] == _SLASH:
        return finish_alignment(text, syntax, out, at)
    if format == STOCKHOLM and text[at] == _HASH:
        return stockholm_markup(text, out, at)
    if text[at] == _HASH:
        if format != CLUSTAL and text[at + 1] == _EQUALS and tag_at(text, at + 2)[0] in (_RF, _MM, _CS):
            add_note(text, out, at)
        return DONE
    if format == CLUSTAL and is_conservation(text, at):
        return DONE
    end = word_end(text, at)
    letters = skip_blanks(text, end)
    if format >= SELEX and (text[letters] == _NEWLINE or text[skip_blanks(text, word_end(text, letters))] != _NEWLINE):
        return NO_ROW
    if format == SELEX and is_misaligned(text, out.cursor[0], line, end, letters):
        return SPACES
    if format != CLUSTAL or text[letters] != _NEWLINE:
        find_row(text, out, at, end, format == STOCKHOLM)
        link_letters(out, letters)
    return DONE


def fasta_line(text: ln.Array1[np.uint8], out: Tables, at: int) -> int:
    """Parse a line of aligned FASTA or A2M. Returns a status."""
    if text[at] == _TITLE:
        name = skip_blanks(text, at + 1)
        end = word_end(text, name)
        new_row(out, name, end)
        link(out, current_row(out).description, skip_blanks(text, end))
        return DONE if end > name else NO_NAME
    if text[at] != _SEMICOLON and text[at] != _HASH:
        link_letters(out, at)
    return DONE


def phylip_line(text: ln.Array1[np.uint8], syntax: Syntax, out: Tables, line: int, at: int) -> int:
    """Parse a line of PHYLIP, in which only a row's first line has its name. Returns a status."""
    cursor = out.cursor[0]
    sequential = syntax.format == SEQUENTIAL
    starts_row = (cursor.rows == 0 or cursor.filled >= syntax.columns) if sequential else cursor.rows < syntax.rows
    if starts_row:
        letters = min(line + syntax.name_columns, line_end(text, at)) if syntax.name_columns else word_end(text, at)
        end = letters
        while end > at and text[end - 1] <= _SPACE:
            end -= 1
        if end <= at or cursor.rows == syntax.rows or cursor.filled > syntax.columns:
            return NO_NAME if end <= at else TOO_MUCH
        new_row(out, at, end)
        cursor.not_words += end != word_end(text, at)
        at = letters
        cursor.filled = 0
    elif not sequential:
        cursor.row = cursor.row + 1 if cursor.row + 1 < syntax.rows else 0
    link_letters(out, at)
    if sequential:
        cursor.position, cursor.filled = copy_letters(text, at, syntax.codes, out.letters, cursor.filled)
        return DONE if text[cursor.position] == _NEWLINE else BAD_SYMBOL
    return DONE


@ln.kernel(lanes=64)
def parse_alignments(item: int, text: ln.Array1[np.uint8], end: int, syntax: Syntax, out: Tables) -> None:
    """Parse the text up to `end`, which is just past a line feed. A FASTA text must start with a ">"."""
    cursor = out.cursor[0]
    line = syntax.start
    status = DONE
    out.ends[0].residues = out.ends[0].label = 0
    while line < end and status == DONE:
        at = cursor.position = skip_blanks(text, line)
        if text[at] == _NEWLINE:
            cursor.column = 0
        elif syntax.format == FASTA:
            status = fasta_line(text, out, at)
        elif syntax.format >= INTERLEAVED:
            status = phylip_line(text, syntax, out, line, at)
        else:
            status = named_line(text, syntax, out, line, at)
        line = line_end(text, at) + 1
    if status == DONE and cursor.rows > cursor.first:
        status = NO_END if syntax.format == STOCKHOLM else finish_alignment(text, syntax, out, end - 1)
    cursor.status = status

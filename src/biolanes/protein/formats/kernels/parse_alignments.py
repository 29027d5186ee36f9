"""Parses a text of whole alignments into their rows' letters and labels.

The lines of a row may lie anywhere in its alignment, so they are first linked in a chain, and copied when the alignment
ends. Vectors are loaded and stored whole: the text, the letters and the labels need a vector of room past their ends.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.protein.formats.kernels.parse_sequences import BLANK, copy_description, line_end, skip_invisible

STOCKHOLM, FASTA, CLUSTAL, SELEX, PSIBLAST, INTERLEAVED, SEQUENTIAL = range(7)
"""The formats. The last two are PHYLIP's."""

DONE, BAD_SYMBOL, NO_NAME, NO_END, NO_ROW, SPACES, TOO_MUCH = range(7)

CURSOR_SLOTS = 13
STATUS, POSITION, ROW, ALIGNMENTS, ROWS, NOTES, NOT_WORDS = range(7)
"""The slots of the cursor. POSITION and ROW are the latest, or those of the fault. The next three are counts, and so is
NOT_WORDS: of the names in PHYLIP's columns that are not their line's first word."""
_FIRST, _LINKS, _RECURRED, _FILLED, _COLUMN, _GAP = range(7, CURSOR_SLOTS)

ROW_FIELDS = 8
NAME, NAME_END, LAST, _ACCESSION, _LETTERS, _LAST_LETTERS, _DESCRIPTION, _LAST_DESCRIPTION = range(ROW_FIELDS)
"""Four positions in the text, of which LAST is on the row's last line, and the first and last links of two chains."""

_NEWLINE, _SPACE, _HASH, _EQUALS, _SLASH, _SEMICOLON, _TITLE, _STAR, _COLON, _POINT, _DASH = b"\n #=/;>*:.-"
_QUERY, _TILDE, _UNDERSCORE, _A, _SMALL_A, _SMALL_Z, _NO_BREAK = b"?~_Aaz\xc2"
_GS, _GF, _GC, _AC, _DE, _WT, _RF, _MM, _CS, _SS, _ID, _GA, _NC, _TC, _HEADING = (
    int.from_bytes(word, "little") for word in b"#=GS #=GF #=GC AC DE WT RF MM CS SS_cons ID GA NC TC STOCKHO".split()
)
_UPPER_CASE = 0xDF


class Syntax(NamedTuple):
    format: int
    codes: ln.Array1[np.uint8]  # (256,): below BLANK for what a row may hold, and BLANK for what is dropped
    start: int  # where the first line to be read starts
    rows: int  # these three are PHYLIP's: how many it announces,
    columns: int
    name_columns: int  # and how many hold a name, or 0 if it is the first word


class Tables(NamedTuple):
    """The first five have a row for each line of the text, and two more."""

    rows: ln.Array2[np.int64]  # (ROW_FIELDS)
    ends: ln.Array2[np.int64]  # (2): where each row's letters and label end, after a row of zeros
    notes: ln.Array2[np.int64]  # (3): a line of markup for the caller to read: its start, its end and its row
    alignments: ln.Array2[np.int64]  # (4): where its rows, notes and text end, and its width, or -1 if it is ragged
    links: ln.Array2[np.int64]  # (2): a position in the text, and the next link or 0
    slots: ln.Array1[np.int32]  # zeros, a power of two of them: a hash table of each name's row + 1
    letters: ln.Array1[np.uint8]
    labels: ln.Array1[np.uint8]  # as in `SequenceBlock`
    cursor: ln.Array1[np.int64]


def skip_blanks(text: ln.Array1[np.uint8], at: int) -> int:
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
    """A word's first seven bytes as an integer, and where the next word starts."""
    end = word_end(text, at)
    return ln.view_as(text[at:], np.int64)[0] & (1 << 8 * min(end - at, 7)) - 1, skip_blanks(text, end)


def is_named(text: ln.Array1[np.uint8], row: ln.Array1[np.int64], name: int, end: int) -> bool:
    if row[NAME_END] - row[NAME] != end - name:
        return False
    for offset in range(0, end - name, ln.count()):
        same = ln.first_of(ln.load(text, name + offset) != ln.load(text, row[NAME] + offset))
        if same < min(end - name - offset, ln.count()):
            return False
    return True


def new_row(out: Tables, name: int, end: int) -> None:
    row = out.cursor[ROW] = out.cursor[ROWS]
    out.cursor[ROWS] += 1
    for field in range(ROW_FIELDS):
        out.rows[row, field] = 0
    out.rows[row, NAME] = name
    out.rows[row, NAME_END] = end
    out.rows[row, LAST] = name


def find_row(text: ln.Array1[np.uint8], out: Tables, name: int, end: int, unique: bool) -> None:
    """Make the row of this name the latest. Unless names are `unique`, the first block may repeat all but its first."""
    cursor = out.cursor
    if cursor[ROW] + 1 < cursor[ROWS] and is_named(text, out.rows[cursor[ROW] + 1], name, end):
        cursor[ROW] += 1
        return
    slot = 0
    for at in range(name, end):
        slot = (slot ^ text[at]) * 0x9E3779B97F4A7C1
    slot = slot >> 32 & len(out.slots) - 1
    while out.slots[slot] > cursor[_FIRST]:  # the rows of earlier alignments count as empty slots
        row = out.slots[slot] - 1
        if is_named(text, out.rows[row], name, end):
            cursor[_RECURRED] |= unique or row == cursor[_FIRST]
            cursor[ROW] = row
            if not cursor[_RECURRED]:
                new_row(out, name, end)
            return
        slot = slot + 1 & len(out.slots) - 1
    new_row(out, name, end)
    out.slots[slot] = cursor[ROWS]


def link(out: Tables, chain: int, at: int) -> None:
    """Add the rest of a line to a chain of the latest row."""
    row = out.rows[out.cursor[ROW]]
    new = out.cursor[_LINKS] + 1
    out.links[new, 0] = at
    out.links[new, 1] = 0
    out.cursor[_LINKS] = new
    out.links[row[chain + 1], 1] = new  # link 0 stands for none
    row[chain] = row[chain] or new
    row[chain + 1] = new
    if chain == _LETTERS:
        row[LAST] = at


def note(text: ln.Array1[np.uint8], out: Tables, at: int) -> None:
    entry = out.notes[out.cursor[NOTES]]
    entry[0] = at
    entry[1] = line_end(text, at)
    entry[2] = out.cursor[ROW]
    out.cursor[NOTES] += 1


def copy_letters(
    text: ln.Array1[np.uint8], at: int, codes: ln.Array1[np.uint8], letters: ln.Array1[np.uint8], size: int
) -> tuple[int, int]:
    """Copy up to the line feed or a stranger. Returns the new `at` and `size`."""
    point = _POINT if codes[_POINT] < BLANK else _DASH
    while True:
        characters = ln.load(text, at)
        ln.store(letters, size, characters)
        odd = ln.lookup(codes, _A, ln.minimum((characters & _UPPER_CASE) - _A, 26), 32) >= BLANK
        stops = ln.bits_of(odd & (characters != _DASH) & (characters != point))
        count = int(np.int64(ln.trailing_zeros(stops)))
        at = at + count
        size = size + count
        if text[at] == _NEWLINE:
            return at, size
        if codes[text[at]] < BLANK:
            letters[size] = _TILDE if text[at] == _QUERY else text[at]
            at = at + 1
            size = size + 1
        elif codes[text[at]] == BLANK:
            at += 1
        elif skip_invisible(text, at) > at:
            at = skip_invisible(text, at)
        else:
            return at, size


def copy_label(text: ln.Array1[np.uint8], format: int, out: Tables, row: ln.Array1[np.int64], size: int) -> int:
    labels = out.labels
    for at in range(row[NAME], row[NAME_END]):  # only PHYLIP's names have spaces
        labels[size] = text[at] if text[at] > _SPACE else _UNDERSCORE
        size += text[at] > _SPACE or text[at + 1] > _SPACE
    labels[size] = 0
    size = size + 1
    for at in range(row[_ACCESSION], word_end(text, row[_ACCESSION]) if row[_ACCESSION] else 0):
        labels[size] = text[at]
        size = size + 1
    labels[size] = 0
    size = size + 1
    line = row[_DESCRIPTION]
    while line:
        _, size = copy_description(text, out.links[line, 0], labels, size)
        while format == FASTA and 0 < labels[size - 1] <= _SPACE:
            size -= 1
        line = out.links[line, 1]
        labels[size] = _SPACE
        size = size + (line > 0)
    return size


def finish(text: ln.Array1[np.uint8], syntax: Syntax, out: Tables, at: int) -> int:
    """Copy the rows of the alignment that ends at `at`. Of its strangers, the first in the text is the fault."""
    cursor = out.cursor
    status = DONE
    width = 0
    for row in range(cursor[_FIRST], cursor[ROWS]):
        size = out.ends[row, 0]
        line = out.rows[row, _LETTERS]
        while line:
            stop, size = copy_letters(text, out.links[line, 0], syntax.codes, out.letters, size)
            if text[stop] != _NEWLINE and (status == DONE or stop < cursor[POSITION]):
                status = BAD_SYMBOL
                cursor[POSITION] = stop
                cursor[ROW] = row
            line = out.links[line, 1]
        width = size - out.ends[row, 0] if row == cursor[_FIRST] or size - out.ends[row, 0] == width else -1
        out.ends[row + 1, 0] = size
        out.ends[row + 1, 1] = copy_label(text, syntax.format, out, out.rows[row], out.ends[row, 1])
    if status == DONE:
        entry = out.alignments[cursor[ALIGNMENTS]]
        entry[0] = cursor[ROWS]
        entry[1] = cursor[NOTES]
        entry[2] = at
        entry[3] = width
        cursor[ALIGNMENTS], cursor[_FIRST], cursor[ROW] = cursor[ALIGNMENTS] + 1, cursor[ROWS], cursor[ROWS]
    return status


def stockholm_markup(text: ln.Array1[np.uint8], out: Tables, at: int) -> int:
    kind, second = tag_at(text, at)
    tag, third = tag_at(text, second)
    if kind == _GS:
        tag, value = tag_at(text, third)
        if text[value] != _NEWLINE:
            find_row(text, out, second, word_end(text, second), True)
            if tag == _AC:
                out.rows[out.cursor[ROW], _ACCESSION] = value
            elif tag == _DE:
                link(out, _DESCRIPTION, value)
            elif tag == _WT:
                note(text, out, at)
    elif (kind == _GC and tag in (_RF, _MM, _SS)) or (kind == _GF and tag in (_ID, _AC, _DE, _GA, _NC, _TC)):
        note(text, out, at)
    elif kind == _HASH and tag == _HEADING and out.cursor[ROWS] > out.cursor[_FIRST]:
        return NO_END
    return DONE


def is_conservation(text: ln.Array1[np.uint8], at: int) -> bool:
    """Whether a line has only the marks that Clustal puts under a block."""
    while text[at] in (_STAR, _COLON, _POINT):
        at = skip_blanks(text, at + 1)
    return text[at] == _NEWLINE


def starts_elsewhere(text: ln.Array1[np.uint8], cursor: ln.Array1[np.int64], line: int, end: int, letters: int) -> bool:
    """Whether this row or the one above is pushed to the right by spaces, which SELEX takes as gaps."""
    column = 0
    gap = letters - end
    for at in range(line, letters):
        column += text[at] & 0xC0 != 0x80 and text[at] != 0xEF  # characters, but for a byte order mark
    pushed = cursor[_COLUMN] > 0 and (column - cursor[_COLUMN]) * (gap - cursor[_GAP]) > 0
    cursor[_COLUMN] = column if text[letters - 1] == _SPACE else 0
    cursor[_GAP] = gap
    return pushed and text[letters - 1] == _SPACE


def named_line(text: ln.Array1[np.uint8], syntax: Syntax, out: Tables, line: int, at: int) -> int:
    """A line of one of the formats in which each starts with its row's name."""
    format = syntax.format
    if format == STOCKHOLM and text[at] == _SLASH and text[at + 1] == _SLASH:
        return finish(text, syntax, out, at)
    if format == STOCKHOLM and text[at] == _HASH:
        return stockholm_markup(text, out, at)
    if text[at] == _HASH:
        if format != CLUSTAL and text[at + 1] == _EQUALS and tag_at(text, at + 2)[0] in (_RF, _MM, _CS):
            note(text, out, at)
        return DONE
    if format == CLUSTAL and is_conservation(text, at):
        return DONE
    end = word_end(text, at)
    letters = skip_blanks(text, end)
    if format >= SELEX and (text[letters] == _NEWLINE or text[skip_blanks(text, word_end(text, letters))] != _NEWLINE):
        return NO_ROW
    if format == SELEX and starts_elsewhere(text, out.cursor, line, end, letters):
        return SPACES
    if format != CLUSTAL or text[letters] != _NEWLINE:
        find_row(text, out, at, end, format == STOCKHOLM)
        link(out, _LETTERS, letters)
    return DONE


def fasta_line(text: ln.Array1[np.uint8], out: Tables, at: int) -> int:
    if text[at] == _TITLE:
        name = skip_blanks(text, at + 1)
        end = word_end(text, name)
        new_row(out, name, end)
        link(out, _DESCRIPTION, skip_blanks(text, end))
        return DONE if end > name else NO_NAME
    if text[at] != _SEMICOLON and text[at] != _HASH:
        link(out, _LETTERS, at)
    return DONE


def phylip_line(text: ln.Array1[np.uint8], syntax: Syntax, out: Tables, line: int, at: int) -> int:
    cursor = out.cursor
    sequential = syntax.format == SEQUENTIAL
    if (cursor[ROWS] == 0 or cursor[_FILLED] >= syntax.columns) if sequential else cursor[ROWS] < syntax.rows:
        letters = end = (
            min(line + syntax.name_columns, line_end(text, at)) if syntax.name_columns else word_end(text, at)
        )
        while end > at and text[end - 1] <= _SPACE:
            end -= 1
        if end <= at or cursor[ROWS] == syntax.rows or cursor[_FILLED] > syntax.columns:
            return NO_NAME if end <= at else TOO_MUCH
        new_row(out, at, end)
        cursor[NOT_WORDS] += end != word_end(text, at)
        at = letters
        cursor[_FILLED] = 0
    elif not sequential:
        cursor[ROW] = cursor[ROW] + 1 if cursor[ROW] + 1 < syntax.rows else 0
    link(out, _LETTERS, at)
    if sequential:
        cursor[POSITION], cursor[_FILLED] = copy_letters(text, at, syntax.codes, out.letters, cursor[_FILLED])
        return DONE if text[cursor[POSITION]] == _NEWLINE else BAD_SYMBOL
    return DONE


@ln.kernel(lanes=64)
def parse_alignments(item: int, text: ln.Array1[np.uint8], end: int, syntax: Syntax, out: Tables) -> None:
    """`end` is just past a line feed. FASTA starts at a ">". The cursor comes as zeros."""
    cursor = out.cursor
    line = syntax.start
    status = DONE
    out.ends[0, 0] = out.ends[0, 1] = 0
    while line < end and status == DONE:
        at = cursor[POSITION] = skip_blanks(text, line)
        if text[at] == _NEWLINE:
            cursor[_COLUMN] = 0
        elif syntax.format == FASTA:
            status = fasta_line(text, out, at)
        elif syntax.format >= INTERLEAVED:
            status = phylip_line(text, syntax, out, line, at)
        else:
            status = named_line(text, syntax, out, line, at)
        line = line_end(text, at) + 1
    if status == DONE and cursor[ROWS] > cursor[_FIRST]:
        status = NO_END if syntax.format == STOCKHOLM else finish(text, syntax, out, end - 1)
    cursor[STATUS] = status


@ln.kernel()
def measure_insertions(
    row: int,
    letters: ln.Array1[np.uint8],
    ends: ln.Array2[np.int64],
    room: ln.Array1[np.int64],
    nodes: ln.Array1[np.int64],
) -> None:
    """Count an A2M row's nodes, and widen the room before each to hold its lower case. Rows must not run at once."""
    node = run = 0
    for at in range(ends[row, 0], ends[row + 1, 0]):
        inserted = int(_SMALL_A <= letters[at] <= _SMALL_Z)
        run = (run + 1) * inserted
        room[node] = max(room[node], run)
        node += 1 - inserted
    nodes[row] = node


@ln.kernel()
def spread(
    row: int,
    letters: ln.Array1[np.uint8],
    ends: ln.Array2[np.int64],
    columns: ln.Array1[np.int64],
    out: ln.Array2[np.uint8],
) -> None:
    """Put an A2M row's nodes in their `columns`, of which there is one more, and each insertion after its node."""
    node = column = 0
    for at in range(ends[row, 0], ends[row + 1, 0]):
        inserted = int(_SMALL_A <= letters[at] <= _SMALL_Z)
        column = ln.select(inserted > 0, column, columns[node])
        out[row, column] = letters[at]
        node = node + 1 - inserted
        column = column + 1


@ln.kernel()
def drop_gaps(item: int, codes: ln.Array1[np.uint8], letters: ln.Array1[np.uint8], ends: ln.Array2[np.int64]) -> None:
    """Turn the rows into their codes, in place, without those that are BLANK."""
    start = size = 0
    for row in range(1, len(ends)):
        for at in range(start, ends[row, 0]):
            code = letters[size] = codes[letters[at]]
            size += code != BLANK
        start = ends[row, 0]
        ends[row, 0] = size

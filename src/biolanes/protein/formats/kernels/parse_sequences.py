"""Parses FASTA and flat-file records into residue codes and labels.

A call takes whole records from the start of a text of whole lines. It keeps nothing of a record that is incomplete or
that does not fit, so that the next call can start afresh at that record.

Vectors are loaded and stored whole: the text, the residues and the labels each need a vector of room past their ends.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln

BLANK, DIGIT, DASH, OTHER = range(128, 132)
"""The codes of the bytes that are not symbols of the alphabet. OTHER ends a run of residues."""

NEED_TEXT, NEED_ROOM, BLOCK_FULL, BAD_SYMBOL, NO_NAME, NO_START, NO_END = range(7)
"""Why a call stopped. Those after BLOCK_FULL are faults of the text."""
_ACCEPTED = -1

HAS_DIGITS = 1
HAS_DASHES = 2

START, ACCESSION, DESCRIPTION, SEQUENCE, END = range(5)
"""The rows of `FlatSyntax.keywords`."""

_TAB, _NEWLINE, _RETURN, _SPACE, _HASH, _SEMICOLON, _TITLE, _A, _NCBI_JOIN = b"\t\n\r #;>A\x01"
_UPPER_CASE = 0xDF


class Cursor(ln.Record):
    """The parser's state, which lasts from one call to the next."""

    status: int
    position: int  # of the next record, or of the fault
    line: int  # likewise
    records: int  # how many this call has accepted
    residues: int  # how many the block has
    label_bytes: int  # how many this call has written
    dropped: int  # HAS_DIGITS and HAS_DASHES, for the first record that had either
    dropped_from: int  # that record, counting from 1
    unsequenced: int  # the first flat-file record without a sequence, counting from 1; 0 if there is none


class Ends(ln.Record):
    """Where a sequence's residues and its label end, and so where those of the next start."""

    residues: int
    label: int


class Text(NamedTuple):
    """The part of the file that is in memory."""

    data: ln.Array1[np.uint8]
    end: int  # just past a line feed
    final: int  # whether the file ends there


class Coding(NamedTuple):
    """What each byte of a sequence means."""

    codes: ln.Array1[np.uint8]  # (256,): a symbol of the alphabet, BLANK, DIGIT, DASH or OTHER
    gap: int  # this symbol and `missing` count as positions, except in a record that has a DASH
    missing: int


class Output(NamedTuple):
    """The block that is being filled."""

    residues: ln.Array1[np.uint8]  # filled on from cursor.residues
    limit: int  # how many residues a block of several records may have
    labels: ln.Array1[np.uint8]
    ends: ln.Array1[Ends]  # for each record
    cursor: ln.Array1[Cursor]  # one


class FlatSyntax(NamedTuple):
    """What distinguishes UniProt and EMBL records from GenBank records."""

    keywords: ln.Array2[np.uint8]  # what the lines start with, each followed by a zero
    column: int  # where a description starts
    separator: int  # what ends a name or an accession, besides white space


def find_control(data: ln.Array1[np.uint8], at: int) -> int:
    """The first byte from `at` on that is below the space."""
    while True:
        count = ln.first_of(ln.load(data, at) < _SPACE)
        if count < ln.count():
            return at + count
        at += ln.count()


def copy_printable(data: ln.Array1[np.uint8], at: int, labels: ln.Array1[np.uint8], size: int, lowest: int) -> int:
    """Copy the bytes before the first one below `lowest` to `labels[size:]`, and return how many they are."""
    copied = 0
    while True:
        characters = ln.load(data, at + copied)
        ln.store(labels, size + copied, characters)
        count = ln.first_of(characters < lowest)
        if count < ln.count():
            return copied + count
        copied += ln.count()


def copy_letters(data: ln.Array1[np.uint8], at: int, coding: Coding, residues: ln.Array1[np.uint8], size: int) -> int:
    """Translate the run of letters at `at` into `residues[size:]`, and return its length."""
    copied = 0
    while True:
        # Whatever is no letter becomes the byte after Z, which is OTHER.
        letters = ln.minimum((ln.load(data, at + copied) & _UPPER_CASE) - _A, 26)
        codes = ln.lookup(coding.codes, _A, letters, 32)
        ln.store(residues, size + copied, codes)
        count = ln.first_of(codes >= BLANK)
        if count < ln.count():
            return copied + count
        copied += ln.count()


def line_end(data: ln.Array1[np.uint8], at: int) -> int:
    """The position of the next line feed."""
    at = find_control(data, at)
    while data[at] != _NEWLINE:
        at = find_control(data, at + 1)
    return at


def skip_indent(data: ln.Array1[np.uint8], at: int) -> int:
    while data[at] == _SPACE or data[at] == _TAB:
        at += 1
    return at


def skip_invisible(data: ln.Array1[np.uint8], at: int) -> int:
    """Pass a no-break space, which text from web pages has, or a byte order mark, which joined files have inside."""
    if data[at] == 0xC2 and data[at + 1] == 0xA0:
        return at + 2
    return at + 3 if data[at] == 0xEF and data[at + 1] == 0xBB and data[at + 2] == 0xBF else at


def copy_description(data: ln.Array1[np.uint8], at: int, labels: ln.Array1[np.uint8], size: int) -> tuple[int, int]:
    """Copy up to the end of the line or of NCBI's first title. Returns the new `at` and `size`."""
    while True:
        count = copy_printable(data, at, labels, size, _SPACE)
        at += count
        size += count
        if data[at] == _NEWLINE or data[at] == _RETURN or data[at] <= _NCBI_JOIN:
            return at, size
        labels[size] = data[at]
        at += 1
        size += 1


def read_residues(
    data: ln.Array1[np.uint8], at: int, coding: Coding, residues: ln.Array1[np.uint8], size: int
) -> tuple[int, int, int]:
    """Read up to a byte that is OTHER, as the line feed is. Returns the new `at` and `size`, and what was dropped."""
    dropped = 0
    while True:
        count = copy_letters(data, at, coding, residues, size)
        at += count
        size += count
        code = coding.codes[data[at]]
        while code >= BLANK:
            if code != OTHER:
                dropped |= code - BLANK  # nothing, HAS_DIGITS or HAS_DASHES
                at += 1
            elif data[at] == _NEWLINE or skip_invisible(data, at) == at:
                return at, size, dropped
            else:
                at = skip_invisible(data, at)
            code = coding.codes[data[at]]
        residues[size] = code
        at += 1
        size += 1


def accept(coding: Coding, out: Output, at: int, line: int, size: int, label_end: int, dropped: int) -> int:
    """Add the record whose residues end at `size` to the block, if it fits. `at` and `line` are the next record's."""
    cursor = out.cursor[0]
    residues = out.residues
    first = cursor.residues
    record = cursor.records
    if dropped & HAS_DASHES:
        aligned = size
        size = first
        for index in range(first, aligned):
            residues[size] = residues[index]
            size += residues[index] != coding.gap and residues[index] != coding.missing
    if size > out.limit and first > 0:
        return BLOCK_FULL
    if dropped and not cursor.dropped:
        cursor.dropped = dropped
        cursor.dropped_from = record + 1
    out.ends[record].residues = size
    out.ends[record].label = label_end
    cursor.position = at
    cursor.line = line
    cursor.records = record + 1
    cursor.residues = size
    cursor.label_bytes = label_end
    return _ACCEPTED


def fault(out: Output, status: int, at: int, line: int) -> int:
    """Leave the cursor at a fault, and return its status."""
    cursor = out.cursor[0]
    cursor.position = at
    cursor.line = line
    return status


def read_fasta_record(text: Text, coding: Coding, out: Output) -> int:
    """Parse the record at the cursor, and add it to the block. Returns a status."""
    data = text.data
    labels = out.labels
    cursor = out.cursor[0]
    line = cursor.line
    size = cursor.residues
    label_end = cursor.label_bytes
    dropped = 0
    at = skip_indent(data, cursor.position + 1)
    count = copy_printable(data, at, labels, label_end, _SPACE + 1)
    labels[label_end + count] = labels[label_end + count + 1] = 0
    if count == 0:
        return fault(out, NO_NAME, at, line)
    at, label_end = copy_description(data, skip_indent(data, at + count), labels, label_end + count + 2)
    while data[at] != _NEWLINE and data[at] != _RETURN:
        at = find_control(data, at + 1)
    while data[at] != _TITLE:
        if data[at] == _NEWLINE:
            at += 1
            line += 1
            if at == text.end:
                if not text.final:
                    return NEED_TEXT
                break
            if data[at] == _SEMICOLON or data[at] == _HASH:
                at = line_end(data, at)
        elif data[at] != _RETURN:
            return fault(out, BAD_SYMBOL, at, line)
        at, size, more = read_residues(data, at, coding, out.residues, size)
        dropped |= more
    return accept(coding, out, at, line, size, label_end, dropped)


@ln.kernel(lanes=64)
def parse_fasta(item: int, text: Text, coding: Coding, out: Output) -> None:
    """Parse the records from `cursor.position`, which is at a ">"."""
    cursor = out.cursor[0]
    status = _ACCEPTED
    while status == _ACCEPTED:
        if cursor.position == text.end:
            status = NEED_TEXT
        elif cursor.records == len(out.ends):
            status = NEED_ROOM
        else:
            status = read_fasta_record(text, coding, out)
    cursor.status = status


def keyword_end(data: ln.Array1[np.uint8], at: int, syntax: FlatSyntax, keyword: int) -> int:
    """Where the keyword ends if it stands at `at`, or else 0."""
    count = 0
    while syntax.keywords[keyword, count]:
        if data[at + count] != syntax.keywords[keyword, count]:
            return 0
        count += 1
    return at + count


def copy_word(data: ln.Array1[np.uint8], at: int, separator: int, labels: ln.Array1[np.uint8], size: int) -> int:
    """Copy the next word and a zero, and return the new `size`."""
    at = skip_indent(data, at)
    while data[at] > _SPACE and data[at] != separator:
        labels[size] = data[at]
        at += 1
        size += 1
    labels[size] = 0
    return size + 1


def join_descriptions(
    data: ln.Array1[np.uint8], at: int, last: int, syntax: FlatSyntax, labels: ln.Array1[np.uint8], size: int
) -> int:
    """Copy the description lines that start from `at` to `last`, joined by spaces. Returns the new `size`."""
    first = size
    while at <= last:
        value = keyword_end(data, at, syntax, DESCRIPTION)
        if value:
            if size > first:
                labels[size] = _SPACE
                size += 1
            start = size
            _, size = copy_description(data, min(at + syntax.column, skip_indent(data, value)), labels, size)
            while size > start and labels[size - 1] <= _SPACE:
                size -= 1
        at = line_end(data, at) + 1
    return size


def read_flat_record(text: Text, syntax: FlatSyntax, coding: Coding, out: Output, name: int) -> int:
    """Parse one record and add it to the block. `name` is where its first keyword ends. Returns a status."""
    data = text.data
    labels = out.labels
    cursor = out.cursor[0]
    line = cursor.line
    size = cursor.residues
    dropped = 0
    label_end = copy_word(data, name, syntax.separator, labels, cursor.label_bytes)
    if label_end == cursor.label_bytes + 1:
        return fault(out, NO_NAME, name, line)
    accession = 0
    first_description = text.end
    last_description = -1
    in_sequence = False
    at = line_end(data, name)
    while True:
        at += 1
        line += 1
        if at == text.end:
            return fault(out, NO_END, at, line - 1) if text.final else NEED_TEXT
        if keyword_end(data, at, syntax, END):
            break
        if keyword_end(data, at, syntax, START):
            return fault(out, NO_END, at, line)
        if in_sequence and data[at] != _SEMICOLON and data[at] != _HASH:
            at, size, more = read_residues(data, at, coding, out.residues, size)
            dropped |= more
            if data[at] != _NEWLINE:
                return fault(out, BAD_SYMBOL, at, line)
            continue
        if keyword_end(data, at, syntax, SEQUENCE):
            in_sequence = True
        elif keyword_end(data, at, syntax, DESCRIPTION):
            first_description = min(first_description, at)
            last_description = at
        elif not accession:
            accession = keyword_end(data, at, syntax, ACCESSION)
        at = line_end(data, at)
    label_end = copy_word(data, accession or text.end - 1, syntax.separator, labels, label_end)
    label_end = join_descriptions(data, first_description, last_description, syntax, labels, label_end)
    status = accept(coding, out, at + 2, line, size, label_end, dropped)
    if status == _ACCEPTED and not in_sequence and not cursor.unsequenced:
        cursor.unsequenced = cursor.records
    return status


@ln.kernel(lanes=64)
def parse_flat(item: int, text: Text, syntax: FlatSyntax, coding: Coding, out: Output) -> None:
    """Parse the UniProt, EMBL or GenBank records from `cursor.position`, skipping the text between them."""
    data = text.data
    cursor = out.cursor[0]
    status = _ACCEPTED
    while status == _ACCEPTED:
        if cursor.position == text.end:
            status = NEED_TEXT
            continue
        at = skip_invisible(data, cursor.position)
        name = keyword_end(data, at, syntax, START)
        if cursor.records == len(out.ends):
            status = NEED_ROOM
        elif name:
            status = read_flat_record(text, syntax, coding, out, name)
        elif keyword_end(data, at, syntax, SEQUENCE) or keyword_end(data, at, syntax, END) or data[at] == _TITLE:
            status = NO_START
        else:
            cursor.position = line_end(data, at) + 1
            cursor.line += 1
    cursor.status = status


@ln.kernel(lanes=64)
def count_lines(item: int, text: ln.Array1[np.uint8], count: ln.Array1[np.int64]) -> None:
    """Count the line feeds of a text into `count[0]`."""
    whole = len(text) - len(text) % ln.count()
    lines = 0
    for at in range(0, whole, ln.count()):
        lines += ln.total(ln.load(text, at) == _NEWLINE)
    for at in range(whole, len(text)):
        lines += text[at] == _NEWLINE
    count[0] = lines

"""Reads the table of numbers that is the bulk of a model file.

The layout differs between versions of the format, so it is data: a list of runs, each a kind of field and a count.
"""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln

NODE, EMISSION, TRANSITION, INSERTION, COLUMN, MARK, END, REST = range(8)
"""The kinds of field: the node's number, three kinds of number, an alignment column or "-", a word of annotation, the
end of the line, and whatever is left of it."""

DONE, TOO_FEW, TOO_MANY, NOT_A_NUMBER, OUT_OF_RANGE, WRONG_NODE, NO_MORE_LINES = range(7)
"""Why the parser stopped."""

_NEWLINE, _SPACE, _HASH, _STAR, _PLUS, _MINUS, _POINT, _SLASH, _ZERO, _E = b"\n #*+-./0e"
_LOWER_CASE = 32
_EXACT = 10**14  # below it, one more digit still fits in a double
_POWERS_OF_TEN = np.array([float(10**power) for power in range(41)])  # exact up to 22
_FIELD = 9  # bytes
_TIE = 1 << 28  # half of a float32's last place, in units of a float64's
_NEAR_TIE = 1 << 21  # 0.004 of that place
_ROUNDED_ZERO = -0.001  # a negative log of a probability may be printed a little below zero


class Run(ln.Record):
    """Consecutive fields of one kind."""

    kind: np.int32
    count: np.int32


class Stop(ln.Record):
    """Where and why the parsing of a model's nodes stopped."""

    position: int
    status: int
    node: int


class Layout(NamedTuple):
    """The fields of a node, in one version of the format."""

    runs: ln.Array1[Run]  # those of node 0, and then those of every other node
    repeat: int  # where the runs of the other nodes start
    logarithms: int  # whether numbers are negative natural logs, to be stored as probabilities


class Tables(NamedTuple):
    """The nodes of several models, each from its node 0 on."""

    first_rows: ln.Array1[np.int64]  # (models + 1,)
    emissions: ln.Array2[np.float32]  # (rows, residues)
    transitions: ln.Array2[np.float32]  # (rows, 7)
    marks: ln.Array2[np.uint8]  # (rows, annotations): the first byte of each word
    inserts: ln.Array2[np.float32]  # (rows, residues), or no rows if they are not wanted
    columns: ln.Array1[np.int32]  # (rows,): the map, or no rows if it is not wanted


def skip_spaces(text: ln.Array1[np.uint8], at: int) -> int:
    while text[at] <= _SPACE and text[at] != _NEWLINE:
        at += 1
    return at


def next_line(text: ln.Array1[np.uint8], at: int, end: int) -> int:
    """The first word of the next line that is neither blank nor a comment, or `end`."""
    while True:
        while text[at] != _NEWLINE:
            at += 1
        if at + 1 == end:
            return end
        at = skip_spaces(text, at + 1)
        if text[at] != _NEWLINE and text[at] != _HASH:
            return at


def read_digits(text: ln.Array1[np.uint8], at: int, value: int) -> tuple[int, int, int]:
    """Append digits to `value`. Returns where they end, the value, and how many were too many to be kept."""
    dropped = 0
    while _ZERO <= text[at] <= _ZERO + 9:
        if value < _EXACT:
            value = value * 10 + (text[at] - _ZERO)
        else:
            dropped += 1
        at += 1
    return at, value, dropped


def read_number(text: ln.Array1[np.uint8], start: int) -> tuple[int, float]:
    """Returns where the number ends and its value: infinity for "*", NaN if the word is no number.

    Up to 15 digits are one exact integer over an exact power of ten, so the quotient is what C's `atof` gives.
    """
    if text[start] == _STAR:
        return start + 1, math.inf if text[start + 1] <= _SPACE else math.nan
    first = start + 1 if text[start] == _MINUS or text[start] == _PLUS else start
    at, digits, power = read_digits(text, first, 0)
    if text[at] == _POINT:
        point = at
        at, digits, dropped = read_digits(text, point + 1, digits)
        power -= at - point - 1 - dropped
        first += 1
    if at == first:
        return at, math.nan
    if text[at] | _LOWER_CASE == _E:
        sign = text[at + 1]
        at, exponent, _ = read_digits(text, at + 2 if sign == _MINUS or sign == _PLUS else at + 1, 0)  # noqa: SIM109
        power += -exponent if sign == _MINUS else exponent
    if text[at] > _SPACE:
        return at, math.nan
    # Beyond the last power, the probability is 0 or 1 either way.
    scale = _POWERS_OF_TEN[min(abs(power), len(_POWERS_OF_TEN) - 1)]
    value = digits / scale if power < 0 else digits * scale
    return at, -value if text[start] == _MINUS else value


def fields_at(text: ln.Array1[np.uint8], at: int) -> ln.Vector:
    """Load eight bytes into each lane as a little-endian integer. Lane z starts `_FIELD` z bytes after `at`."""
    words = ln.view_as(text[at:], np.uint64)
    bits = ln.iota(np.uint64) * 8
    return ln.load(words, 0) >> bits | ln.load(words, 1) << 1 << 63 - bits


def read_fixed_width(text: ln.Array1[np.uint8], at: int, count: int, keep: bool, row: ln.Array1[np.float32]) -> bool:
    """Try to read `count` words such as 2.68618, each after two spaces, as HMMER writes nearly every line.

    Each lane converts one word, by joining neighbouring digits in three steps. Returns whether all had that form.
    """
    unusual = ln.iota() < 0
    for index in range(0, count, ln.count()):
        words = fields_at(text, at + _FIELD * index)
        wanted = ln.iota() < count - index
        digits = (words ^ 0x3030303030_2E_30) << 8 >> 8
        mismatch = (digits | (digits + 0x7676767676_7F_76)) & 0x8080808080_80_80  # a digit above 9, or no point
        mismatch |= (fields_at(text, at + _FIELD * index - 2) ^ 0x2020) & 0xFFFF
        unusual |= wanted & (mismatch != 0)
        if keep:
            digits = (digits & 0xFF) << 16 | (digits >> 16) << 24
            digits = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF
            digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF_0000FFFF
            number = ln.convert(digits, np.int32) * 10_000 + ln.convert(digits >> 32, np.int32)
            ln.store(row, index, ln.convert(ln.convert(number, np.float64) / 1e5, np.float32), wanted)
    return not ln.any_of(unusual) and text[at + _FIELD * count - 2] <= _SPACE


def read_numbers(
    text: ln.Array1[np.uint8], at: int, count: int, logarithms: int, keep: bool, row: ln.Array1[np.float32]
) -> tuple[int, int]:
    """Read `count` numbers, and store them in `row` if `keep`. Returns the new position and a status."""
    if logarithms and at + _FIELD * (count + ln.count()) <= len(text) and read_fixed_width(text, at, count, keep, row):
        return at + _FIELD * count - 2, DONE
    for index in range(count):
        start = skip_spaces(text, at)
        at, value = read_number(text, start)
        if value != value:
            return start, TOO_FEW if text[start] == _NEWLINE else NOT_A_NUMBER
        if logarithms and value < _ROUNDED_ZERO:
            return start, OUT_OF_RANGE
        if keep:
            row[index] = value
    return at, DONE


def to_probabilities(table: ln.Array2[np.float32]) -> None:
    """Replace each x with the C library's `expf(-x)`, as HMMER does.

    That errs by up to 0.502 of the last place, so it is called only for a result that is very near to a tie, or tiny.
    """
    values = ln.view_as(table, np.float32)
    for at in range(0, len(values), ln.count()):
        inside = ln.iota() < len(values) - at
        exact = ln.exp(-ln.convert(ln.load(values, at, inside), np.float64))
        sure = (ln.reinterpret(exact, np.uint64) + (_TIE + _NEAR_TIE) & 2 * _TIE - 1 > 2 * _NEAR_TIE) & (exact > 1e-37)
        ln.store(values, at, ln.convert(exact, np.float32), inside & sure)
        unsure = np.int64(ln.bits_of(inside & ~sure))
        while unsure:
            lane = ln.trailing_zeros(unsure)
            values[at + lane] = math.exp(-values[at + lane])
            unsure = unsure & unsure - 1


def read_word(text: ln.Array1[np.uint8], start: int, kind: int, node: int) -> tuple[int, int]:
    """Skip a word, checking a node's number or an alignment column. Returns the new position and a status."""
    if text[start] == _NEWLINE:
        return start, TOO_FEW
    digits_end, number, _ = read_digits(text, start, 0)
    at = digits_end
    while text[at] > _SPACE:
        at += 1
    if kind == NODE and (at != digits_end or number != node):
        return start, WRONG_NODE
    if kind == COLUMN and at != digits_end and text[start] != _MINUS:
        return start, NOT_A_NUMBER
    return at, DONE


def read_node(
    text: ln.Array1[np.uint8], at: int, layout: Layout, tables: Tables, row: int, node: int
) -> tuple[int, int]:
    """Read one node's lines into a row of the tables. Returns the new position and a status."""
    mark = 0
    end = len(text)
    for run in range(layout.repeat if node else 0, len(layout.runs) if node else layout.repeat):
        if at == end or (text[at] == _SLASH and text[at + 1] == _SLASH):
            return at, NO_MORE_LINES
        kind = layout.runs[run].kind
        status = DONE
        at = skip_spaces(text, at)
        if kind >= END:
            if kind == END and text[at] != _NEWLINE and text[at] != _HASH:
                return at, TOO_MANY
            at = next_line(text, at, end)
        elif EMISSION <= kind <= INSERTION:
            keep = kind != INSERTION or len(tables.inserts) > 0
            values = tables.transitions[row] if kind == TRANSITION else tables.emissions[row]
            if kind == INSERTION and keep:
                values = tables.inserts[row]
            at, status = read_numbers(text, at, layout.runs[run].count, layout.logarithms, keep, values)
        else:
            if kind == MARK:
                tables.marks[row, mark] = text[at]
                mark += 1
            elif kind == COLUMN and len(tables.columns):
                tables.columns[row] = read_digits(text, at, 0)[1]
            at, status = read_word(text, at, kind, node)
        if status != DONE:
            return at, status
    return at, DONE


@ln.kernel(lanes=8)
def parse_nodes(model: int, text: ln.Array1[np.uint8], layout: Layout, tables: Tables, stops: ln.Array1[Stop]) -> None:
    """Fill a model's rows of the tables from a text that ends in a line feed.

    Parsing starts at `stops[model].position`, and that record receives where and why it stopped.
    """
    stop = stops[model]
    at = stop.position
    first = tables.first_rows[model]
    last = tables.first_rows[model + 1]
    for node in range(last - first):
        at, status = read_node(text, at, layout, tables, first + node, node)
        stop.position = at
        stop.status = status
        stop.node = node
        if status != DONE:
            return
    if layout.logarithms:
        to_probabilities(tables.emissions[first:last])
        to_probabilities(tables.transitions[first:last])
        if len(tables.inserts):
            to_probabilities(tables.inserts[first:last])

"""Well-known text and well-known binary. Geometry `item` is `data[starts[item]:ends[item]]`.

Items run in order, and stop at a fault. Points and lines give no rings, and coordinates after the second are dropped.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.formats.kernels import parsing
from biolanes.pathology.geometry.kernels.layout import SCATTER, Rings, as_int64

_OPEN, _CLOSE, _COMMA, _SEMICOLON, _LOWER_A, _LOWER_Z = b"(),;az"

# The geometry types of WKB
_POINT = 1
_LINE = 2
_POLYGON = 3
_LAST_COLLECTION = 7

# The bits that PostGIS adds to that type
_EXTENDED_Z = 31
_EXTENDED_M = 30
_EXTENDED_SRID = 29


class Values(NamedTuple):
    """The rows of a column of text or of bytes. Other bytes may lie between them."""

    data: Array1[np.uint8]
    starts: Array1[np.int64]
    ends: Array1[np.int64]


def _word_code(word: str) -> int:
    """Encodes a word's last seven letters, at five bits each. That is enough to tell WKT's words apart."""
    return sum((ord(letter) & 31) << (5 * place) for place, letter in enumerate(reversed(word[-7:])))


_POLYGONAL = _word_code("polygon")
_WITHOUT_AREA = np.array([_word_code(word) for word in ("point", "multipoint", "linestring", "linearring")])
_IGNORED_WORDS = np.array([_word_code(word) for word in ("z", "m", "zm", "empty", "geometrycollection")])
_NOT_NUMBERS = np.array([_word_code(word) for word in ("nan", "inf", "infinity")])
_SRID = _word_code("srid")
_CURVEPOLYGON_START = ord("c")


def _among(value: int, values: Array1) -> bool:
    found = False
    for at in range(len(values)):
        found |= values[at] == value
    return found


def _is_letter(byte: int) -> bool:
    return _LOWER_A <= byte | parsing.LOWER_CASE <= _LOWER_Z


def _read_text(text: Array1, at: int, end: int, out: Rings, state: parsing.State) -> int:
    """Reads one WKT geometry, and returns 0 or a fault. Every ring of a polygon after its first is a hole."""
    depth = 0
    numbers = 0  # in the point being read
    closed_depths = 0  # a bit for each depth at which a list has closed since its parent opened
    polygonal = False
    vertex = state.vertices
    while at < end:
        letter = text[at]
        start = at
        at += 1
        if letter == _OPEN:
            depth += 1
            if depth > 60:
                return parsing.TOO_DEEP
            closed_depths &= ~(2 << depth)
        elif letter in (_CLOSE, _COMMA):
            if numbers == 1 or not depth:
                return parsing.MALFORMED
            vertex = vertex + (polygonal and numbers > 0)
            numbers = 0
            if letter == _CLOSE:
                parsing.close_ring(out, state, vertex, (closed_depths >> depth) & 1 == 1)
                closed_depths |= 1 << depth
                depth -= 1
        elif _is_letter(letter):
            word = 0
            at = start
            while at < end and _is_letter(text[at]):
                word = (word << 5 | text[at] & 31) & ((1 << 35) - 1)
                at += 1
            if word == _SRID:
                while at < end and text[at - 1] != _SEMICOLON:
                    at += 1
            elif word == _POLYGONAL and letter | parsing.LOWER_CASE == _CURVEPOLYGON_START:
                return parsing.CURVED
            elif word == _POLYGONAL or _among(word, _WITHOUT_AREA):
                polygonal = word == _POLYGONAL
            elif not _among(word, _IGNORED_WORDS):
                return parsing.NOT_A_NUMBER if _among(word, _NOT_NUMBERS) else parsing.MALFORMED
        elif letter > 32:
            value, at = parsing.read_number(text, start)
            if at < 0 or not depth or numbers == 4:
                return min(at, parsing.MALFORMED)
            if numbers < 2:
                (out.y if numbers else out.x)[vertex] = value
            numbers += 1
    return parsing.TRUNCATED if depth else 0


@ln.kernel()
def parse_text(item: int, values: Values, out: Rings, states: Array1[parsing.State]) -> None:
    """Parses WKT. The output needs room for a vertex and a ring for every 3 bytes."""
    state = states[0]
    if not state.fault:
        state.fault = _read_text(values.data, values.starts[item], values.ends[item], out, state)
    if not state.fault:
        parsing.close_object(out, state)


def _swapped(value: np.uint64) -> np.uint64:
    result = np.uint64(0)
    for byte in range(8):
        result = result << np.uint64(8) | (value >> np.uint64(8 * byte)) & np.uint64(255)
    return result


def _read_uint32(data: Array1, at: int, little_endian: bool) -> int:
    value = np.uint64(ln.view_as(data[at:], np.uint32)[0])
    return as_int64(value if little_endian else _swapped(value) >> np.uint64(32))


def _copy_points(data: Array1, at: int, points: int, width: int, little_endian: bool, out: Rings, to: int) -> None:
    words = ln.view_as(data[at:], np.uint64)
    x = ln.view_as(out.x[to:], np.uint64)
    y = ln.view_as(out.y[to:], np.uint64)
    for point in range(points):
        u = words[width * point]
        v = words[width * point + 1]
        x[point] = u if little_endian else _swapped(u)
        y[point] = v if little_endian else _swapped(v)


def _read_binary(data: Array1, at: int, end: int, out: Rings, state: parsing.State) -> int:
    """Reads one WKB geometry, and returns 0 or a fault. A collection just adds its members to those pending."""
    pending = int(at < end)
    while pending:
        if at + 9 > end:
            return parsing.TRUNCATED
        little_endian = data[at] == 1
        code = _read_uint32(data, at + 1, little_endian)
        dimensions, kind = divmod(code & 0xFFFFFFF, 1000)
        if data[at] > 1 or dimensions > 3 or not kind:
            return parsing.MALFORMED
        if kind > _LAST_COLLECTION:
            return parsing.CURVED
        width = 2 + (dimensions + 1) // 2 + (code >> _EXTENDED_Z & 1) + (code >> _EXTENDED_M & 1)
        at = at + 5 + 4 * (code >> _EXTENDED_SRID & 1)
        pending = pending - 1
        if kind == _POINT:
            at += 8 * width
            continue
        if at + 4 > end:
            return parsing.TRUNCATED
        count = _read_uint32(data, at, little_endian)
        at = at + 4
        if kind == _LINE:
            at += 8 * width * count
        elif kind > _POLYGON:
            pending += count
        for ring in range(count if kind == _POLYGON else 0):
            points = _read_uint32(data, at, little_endian) if at + 4 <= end else 1
            if at + 4 + 8 * width * points > end:
                return parsing.TRUNCATED
            _copy_points(data, at + 4, points, width, little_endian, out, state.vertices)
            parsing.close_ring(out, state, state.vertices + points, ring > 0)
            at += 4 + 8 * width * points
    return parsing.TRUNCATED if at > end else 0


@ln.kernel(lanes=1)
def parse_binary(item: int, values: Values, out: Rings, states: Array1[parsing.State]) -> None:
    """Parses WKB. The output needs room for a vertex and a ring for every 16 bytes. The data needs no padding."""
    state = states[0]
    if not state.fault:
        state.fault = _read_binary(values.data, values.starts[item], values.ends[item], out, state)
    if not state.fault:
        parsing.close_object(out, state)


@ln.kernel()
def digest(item: int, data: Array1[np.uint8], offsets: Array1[np.int64], out: Array1[np.uint64]) -> None:
    """Hashes a row, to tell copies from different geometries. It is no defence against deliberate collisions."""
    state = np.uint64(1)
    at = offsets[item]
    end = offsets[item + 1]
    while at < end:
        whole = at + 8 <= end
        word = parsing.word_at(data, at) if whole else np.uint64(data[at])
        at += 8 if whole else 1
        state = (state ^ word ^ state >> np.uint64(29)) * SCATTER
    out[item] = state ^ state >> np.uint64(32)


@ln.kernel()
def find_values(item: int, page_starts: Array1[np.int64], first_rows: Array1[np.int64], values: Values) -> None:
    """Finds the starts and ends of the values of Parquet page `item`, each of which follows its length in four bytes.

    The end of the page's last value becomes -1 if they don't just fill the page.
    """
    at = page_starts[item]
    end = page_starts[item + 1]
    for row in range(first_rows[item], first_rows[item + 1]):
        values.starts[row] = at + 4
        at += 4 + (_read_uint32(values.data, at, True) if at + 4 <= end else 0)
        values.ends[row] = at
    if at != end:
        values.ends[first_rows[item + 1] - 1] = -1

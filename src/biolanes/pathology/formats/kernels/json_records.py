"""JSON files that hold one record for each object, all at the same depth: GeoJSON, HoVer-Net and Grand Challenge.

`find_cut` says where a block of text can be cut between records, and `parse_records` reads what lies between two cuts.
Outlines are checked strictly. Of the rest, only strings and nesting are followed: QuPath writes NaN among measurements.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.pathology.formats.kernels import parsing
from biolanes.pathology.geometry.kernels.layout import Rings, as_int64

DEEPEST = 200
"""Objects within objects."""
_STACK = DEEPEST + 1

# The elements of the state, after those that all parsers have
DEPTH, PLACE, ID_BYTES, CLASS_BYTES = range(4, 8)
STATE_SIZE = 8

# The bits of a record's traits
CELL = 1
DETECTION = 2
ANNOTATION = 4
HAS_NUCLEUS = 8

# What an object is
_IGNORED, _RECORD, _GEOMETRY, _PROPERTIES, _CLASSIFICATION = range(5)

# What is known of the record being read. The first three are ranges of the text, and take two elements each.
_KEY_TEXT = 0
_ID_TEXT = 2
_CLASS_TEXT = 4
_FLAGS, _OUTLINED, _SHAPE_TYPE, _SHAPE_START, _POINT_DEPTH = range(6, 11)
_FACTS = 11

# What a key, or a string, means
_UNKNOWN, _GEOMETRY_KEY, _NUCLEUS_KEY, _COORDINATES, _GEOMETRIES, _FEATURES, _CONTOUR, _PROPERTIES_KEY = range(8)
_TYPE, _ID, _NAME, _CLASS, _CLASSIFICATION_KEY, _OBJECT_TYPE, _THIN, _MULTIPOLYGON = range(8, 16)
_CHILDREN = 16
_FLAG = 17  # plus the trait

_WORDS = {
    _GEOMETRY_KEY: "geometry",
    _NUCLEUS_KEY: "nucleusGeometry",
    _GEOMETRIES: "geometries",
    _FEATURES: "features",
    _COORDINATES: "coordinates",
    _CONTOUR: "contour path_points",
    _PROPERTIES_KEY: "properties",
    _CHILDREN: "childObjects",
    _TYPE: "type",
    _ID: "id cell_id",
    _NAME: "name names",
    _CLASS: "class class_name cell_type",
    _CLASSIFICATION_KEY: "classification",
    _OBJECT_TYPE: "objectType object_type",
    _THIN: "Point MultiPoint LineString MultiLineString",
    _MULTIPOLYGON: "MultiPolygon",
    _FLAG + CELL: "cell PathCellObject",
    _FLAG + DETECTION: "detection PathDetectionObject",
    _FLAG + ANNOTATION: "annotation tile tmaCore tma_core PathAnnotationObject PathTileObject TMACoreObject",
}
_SLOTS = 256
_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _OPEN_ARRAY, _CLOSE_ARRAY, _COMMA, _COLON = b'"\\{}[],:'


def _vocabulary() -> np.ndarray:
    """A hash table of the words: their first eight bytes, their last eight, and their length and meaning."""
    table = np.zeros((_SLOTS, 4), np.int64)
    for meaning, words in _WORDS.items():
        spellings = f"{words} {words.lower()} {words.upper()}" if meaning in (_THIN, _MULTIPOLYGON) else words
        for word in spellings.encode().split():
            head = int.from_bytes(word[:8], "little")
            tail = int.from_bytes(word[-8:], "little")
            slot = (head ^ head >> 21 ^ len(word)) % _SLOTS
            while table[slot, 2]:
                slot = (slot + 1) % _SLOTS
            table[slot] = head, tail, len(word), meaning
    return table


VOCABULARY = _vocabulary()


class Dialect(NamedTuple):
    """How to read a file."""

    level: int  # how many objects enclose a record
    contours: bool  # whether a record holds a bare list of points, and not a GeoJSON geometry
    nucleus: bool  # whether a nucleusGeometry takes the place of a geometry
    vocabulary: Array2[np.int64]


class Labels(NamedTuple):
    """For each record: its id and its class, each as JSON and a zero byte, and its traits."""

    ids: Array1[np.uint8]
    classes: Array1[np.uint8]
    flags: Array1[np.uint8]


@ln.kernel(lanes=64)
def find_cut(item: int, text: Array1[np.uint8], end: int, level: int, state: Array1[np.int64]) -> None:
    """Follows braces from the depth in `state[0]` to that at `end`, in `state[1]`. There is one item.

    `state[2]` becomes the place after the last brace that closes to `level`, if there is one.
    """
    depth = state[0]
    quoted = False
    escaped = -1
    for start in range(0, end, 64):
        block = ln.load(text, start)
        marks = ln.bits_of((block == _QUOTE) | (block == _BACKSLASH) | (block == _OPEN) | (block == _CLOSE))
        while marks:
            at = start + as_int64(ln.trailing_zeros(marks))
            marks &= marks - np.uint64(1)
            if at >= end or at == escaped:
                continue
            quoted ^= text[at] == _QUOTE
            if text[at] == _BACKSLASH:
                escaped = at + 1
            closes = (text[at] == _CLOSE) & (not quoted)
            depth += as_int64((text[at] == _OPEN) & (not quoted)) - as_int64(closes)
            if closes & (depth == level):
                state[2] = at + 1
    state[1] = depth


def _meaning(text: Array1, start: int, length: int, vocabulary: Array2) -> int:
    head = tail = as_int64(parsing.word_at(text, start))
    if length < 8:
        head = tail = head & ((1 << 8 * length) - 1)
    else:
        tail = as_int64(parsing.word_at(text, start + length - 8))
    slot = (head ^ head >> 21 ^ length) & (_SLOTS - 1)
    while vocabulary[slot, 2]:
        if vocabulary[slot, 0] == head and vocabulary[slot, 1] == tail and vocabulary[slot, 2] == length:
            return vocabulary[slot, 3]
        slot = (slot + 1) & (_SLOTS - 1)
    return _UNKNOWN


def _string_end(text: Array1, at: int, end: int) -> int:
    """The place after the quote that closes the string at `at`; past the end if there is none."""
    at += 1
    while at < end:
        block = ln.load(text, at)
        step = ln.first_of((block == _QUOTE) | (block == _BACKSLASH))
        at += step
        if step < ln.count():
            if text[at] == _QUOTE:
                return at + 1
            at += 2
    return end + 1


def _read_point(text: Array1, at: int, out: Rings, vertex: int) -> int:
    """From a point's first number to the place after its bracket."""
    count = 0
    while True:
        value, at = parsing.read_number(text, at)
        if at < 0:
            return at
        if count < 2:
            (out.y if count else out.x)[vertex] = value
        count += 1
        if text[at] != _COMMA:
            at = parsing.after_spaces(text, at)
            if text[at] != _COMMA:
                return at + 1 if text[at] == _CLOSE_ARRAY and count >= 2 else parsing.MALFORMED
        at = parsing.after_spaces(text, at + 1)


def read_arrays(text: Array1, at: int, end: int, out: Rings, state: Array1) -> tuple[int, int]:
    """Reads nested arrays of points as rings. Returns the place after them, or a fault, and how deep the points lie."""
    depth = point_depth = 0
    later = 0  # a bit for each depth at which an array has closed since its parent opened
    vertex = state[parsing.VERTICES]
    while at < end:
        letter = text[at]
        if letter == _OPEN_ARRAY:
            at = parsing.after_spaces(text, at + 1)
            depth = depth + 1
            if text[at] == _OPEN_ARRAY or text[at] == _CLOSE_ARRAY:
                if depth > 4:
                    return parsing.MALFORMED, 0
                later &= ~(2 << depth)
                continue
            if point_depth and depth != point_depth:
                return parsing.MALFORMED, 0
            state[PLACE] = at
            at = _read_point(text, at, out, vertex)
            point_depth = depth
            depth = depth - 1
            vertex = vertex + 1
            if at < 0 or not depth:
                return at, point_depth
            if text[at] == _COMMA:
                at = parsing.after_spaces(text, at + 1)
        elif letter == _CLOSE_ARRAY:
            if depth == point_depth - 1:
                parsing.close_ring(out, state, vertex, (later >> depth) & 1 == 1)
            later |= 1 << depth
            at = at + 1
            depth = depth - 1
            if not depth:
                return at, point_depth
        elif letter == _COMMA or 0 < letter <= 32:
            at += 1
        else:
            return parsing.MALFORMED, 0
    return parsing.TRUNCATED, 0


def _inner_role(role: int, key: int, nucleus: bool, flags: int) -> int:
    """What the object under a key is."""
    if role == _RECORD:
        if key in (_GEOMETRY_KEY, _GEOMETRIES):
            return _IGNORED if nucleus and flags & HAS_NUCLEUS else _GEOMETRY
        if key == _NUCLEUS_KEY and nucleus:
            return _GEOMETRY
        return _PROPERTIES if key == _PROPERTIES_KEY else _IGNORED
    if role == _GEOMETRY and key == _GEOMETRIES:
        return _GEOMETRY
    return _CLASSIFICATION if role == _PROPERTIES and key == _CLASSIFICATION_KEY else _IGNORED


def _copy(text: Array1, start: int, end: int, out: Array1, to: int) -> int:
    for at in range(start, end, ln.count()):
        ln.store(out, to + at - start, ln.load(text, at))
    out[to + end - start] = 0
    return to + end - start + 1


def _open_object(role: int, key: int, is_record: bool, how: Dialect, facts: Array1, out: Rings, state: Array1) -> int:
    """Returns the role of an object that starts under a key."""
    inner = _RECORD if is_record else _inner_role(role, key, how.nucleus, facts[_FLAGS])
    if is_record:
        # HoVer-Net's records stand under their ids.
        facts[_ID_TEXT], facts[_ID_TEXT + 1] = facts[_KEY_TEXT], facts[_KEY_TEXT + 1]
        facts[_KEY_TEXT] = facts[_KEY_TEXT + 1] = 0
        facts[_CLASS_TEXT] = facts[_CLASS_TEXT + 1] = facts[_FLAGS] = facts[_OUTLINED] = 0
    elif role == _RECORD and key == _NUCLEUS_KEY:
        facts[_FLAGS] |= HAS_NUCLEUS
        if how.nucleus:
            parsing.go_back(out, state, out.object_starts[state[parsing.OBJECTS]])
    if inner in (_RECORD, _GEOMETRY):
        facts[_SHAPE_TYPE] = _UNKNOWN
        facts[_SHAPE_START] = state[parsing.RINGS]
        facts[_POINT_DEPTH] = 0
    return inner


def _close_object(text: Array1, role: int, facts: Array1, out: Rings, labels: Labels, state: Array1) -> bool:
    """Returns whether the object was sound. A geometry's type may follow its coordinates, so it is judged only now."""
    if role in (_RECORD, _GEOMETRY) and facts[_POINT_DEPTH]:
        if facts[_SHAPE_TYPE] == _MULTIPOLYGON and facts[_POINT_DEPTH] < 4:
            return False
        if facts[_SHAPE_TYPE] == _THIN:
            parsing.go_back(out, state, facts[_SHAPE_START])
        facts[_POINT_DEPTH] = 0
    if role == _RECORD and facts[_OUTLINED]:
        labels.flags[state[parsing.OBJECTS]] = facts[_FLAGS]
        state[ID_BYTES] = _copy(text, facts[_ID_TEXT], facts[_ID_TEXT + 1], labels.ids, state[ID_BYTES])
        state[CLASS_BYTES] = _copy(text, facts[_CLASS_TEXT], facts[_CLASS_TEXT + 1], labels.classes, state[CLASS_BYTES])
        parsing.close_object(out, state)
    return True


def _take_key(key: int, beyond_level: int, contours: bool, facts: Array1) -> bool:
    """Returns False for a key that shows a record at another depth than the first one's."""
    holds_outline = key == _CONTOUR if contours else _UNKNOWN < key <= _GEOMETRIES
    if beyond_level == 1:
        facts[_OUTLINED] |= holds_outline
        return contours or key != _FEATURES
    return beyond_level > 1 or not holds_outline or key == _GEOMETRIES


def _take_value(span: tuple[int, int], meaning: int, role: int, key: int, contours: bool, facts: Array1) -> None:
    """Notes a string or a number that says what a record is."""
    start, end = span
    if key == _ID and role in (_RECORD, _PROPERTIES):
        if meaning > _FLAG:  # before version 0.3, QuPath gave the kind of object as its id
            facts[_FLAGS] |= meaning - _FLAG
        elif role == _PROPERTIES or facts[_ID_TEXT] == facts[_ID_TEXT + 1]:
            facts[_ID_TEXT] = start
            facts[_ID_TEXT + 1] = end
    elif role == _CLASSIFICATION:
        if key == _NAME:  # a derived class has a list of names
            facts[_CLASS_TEXT] = facts[_CLASS_TEXT] or start
            facts[_CLASS_TEXT + 1] = end
    elif role == _PROPERTIES:
        if key == _CLASSIFICATION_KEY or (key == _CLASS and not facts[_CLASS_TEXT]):
            facts[_CLASS_TEXT] = start
            facts[_CLASS_TEXT + 1] = end
        elif key == _OBJECT_TYPE and meaning > _FLAG:
            facts[_FLAGS] |= meaning - _FLAG
    elif contours and key in (_TYPE, _NAME):
        facts[_CLASS_TEXT] = start
        facts[_CLASS_TEXT + 1] = end
    elif key == _TYPE:
        facts[_SHAPE_TYPE] = meaning


def _word_end(text: Array1, at: int) -> int:
    while text[at] > 32 and text[at] != _COMMA and text[at] != _CLOSE and text[at] != _CLOSE_ARRAY:
        at += 1
    return at


def _parse(text: Array1, end: int, how: Dialect, out: Rings, labels: Labels, state: Array1) -> int:
    roles = ln.scratch(np.int64, _STACK)
    keys = ln.scratch(np.int64, _STACK)
    facts = ln.scratch(np.int64, _FACTS)
    at = 0
    depth = state[DEPTH]
    outline_key = _CONTOUR if how.contours else _COORDINATES
    for outer in range(depth + 1):
        roles[outer] = _IGNORED
        keys[outer] = _UNKNOWN
    facts[_KEY_TEXT] = facts[_KEY_TEXT + 1] = 0
    while 0 <= at < end:
        start = at
        letter = text[at]
        at = at + 1
        if 0 < letter <= 32 or letter == _COMMA:
            continue
        role = roles[depth]
        key = keys[depth]
        state[PLACE] = start
        if letter == _OPEN:
            depth += 1
            if depth > DEEPEST:
                return parsing.TOO_DEEP
            roles[depth] = _open_object(role, key, depth == how.level + 1, how, facts, out, state)
            keys[depth] = _UNKNOWN
            if roles[depth] == _CLASSIFICATION:
                facts[_CLASS_TEXT] = facts[_CLASS_TEXT + 1] = 0
        elif letter == _CLOSE:
            depth -= 1
            if depth < 0 or not _close_object(text, role, facts, out, labels, state):
                return parsing.MALFORMED
        elif letter == _OPEN_ARRAY and _RECORD <= role <= _GEOMETRY and key == outline_key:
            at, facts[_POINT_DEPTH] = read_arrays(text, start, end, out, state)
        elif letter in (_OPEN_ARRAY, _CLOSE_ARRAY):
            facts[_KEY_TEXT] = facts[_KEY_TEXT + 1] = 0
        elif not depth or not letter:
            return parsing.MALFORMED
        else:
            at = _string_end(text, start, end) if letter == _QUOTE else _word_end(text, at)
            if at > end:
                return parsing.TRUNCATED
            after = parsing.after_spaces(text, at)
            if text[after] == _COLON or (role != _IGNORED and key != _UNKNOWN):
                meaning = _meaning(text, start + 1, at - start - 2, how.vocabulary) if letter == _QUOTE else _UNKNOWN
                if text[after] != _COLON:
                    _take_value((start, at), meaning, role, key, how.contours, facts)
                    continue
                if depth == how.level and how.contours:
                    facts[_KEY_TEXT] = start
                    facts[_KEY_TEXT + 1] = at
                if meaning == _CHILDREN:
                    return parsing.HIERARCHY
                keys[depth] = meaning
                at = after + 1 if _take_key(meaning, depth - how.level, how.contours, facts) else parsing.MALFORMED
    return min(at, 0)


@ln.kernel(lanes=16)
def parse_records(
    item: int, text: Array1[np.uint8], end: int, how: Dialect, out: Rings, labels: Labels, state: Array1[np.int64]
) -> None:
    """Reads `text[:end]`, from the depth in the state. There is one item. After a fault, PLACE is near it.

    The outputs need room for a vertex and a ring in every 4 bytes, an object in every 8, and the text's length of
    labels. A record with no area, such as a point, is an object without rings.
    """
    state[parsing.FAULT] = _parse(text, end, how, out, labels, state)

"""JSON files that hold one record for each object, all at the same depth: GeoJSON, HoVer-Net and Grand Challenge.

`find_cut` says where a block of text can be cut between records, and `parse_records` reads what lies between two cuts.
Outlines are checked strictly. Of the rest, only strings and nesting are followed: QuPath writes NaN among measurements.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.formats.kernels import parsing, words
from biolanes.pathology.formats.kernels.parsing import State
from biolanes.pathology.geometry.kernels.layout import Rings, as_int64

DEEPEST = 200
"""The most levels of objects within objects."""
_STACK = DEEPEST + 1


# The roles that a JSON object can have
_IGNORED, _RECORD, _GEOMETRY, _PROPERTIES, _CLASSIFICATION, _PLANE = range(6)

_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _OPEN_ARRAY, _CLOSE_ARRAY, _COMMA, _COLON = b'"\\{}[],:'
_ZERO, _NINE = b"09"


class BraceScan(ln.Record):
    """The state of `find_cut`."""

    depth: int
    cut: int


class _Span(ln.Record):
    """A range of the text."""

    start: int
    end: int


class _Feature(ln.Record):
    """What is known so far of the record that is being read."""

    key_text: _Span  # the key that the next record stands under
    id_text: _Span
    class_text: _Span
    object_flags: int
    plane: int  # -1 if it has none
    outlined: int  # whether it has a key that holds an outline
    shape_type: int  # the meaning of its geometry's "type"
    shape_start: int  # that geometry's first ring
    point_depth: int  # how many arrays enclose that geometry's numbers


def _set_span(span: _Span, start: int, end: int) -> None:
    span.start = start
    span.end = end


class Dialect(NamedTuple):
    """How to read one file."""

    level: int  # how many objects enclose a record
    contours: bool  # whether a record holds a bare list of points, and not a GeoJSON geometry
    nucleus: bool  # whether a nucleusGeometry takes the place of a geometry
    vocabulary: Array1[words.Word]


class Metadata(NamedTuple):
    """Each record's id, class, flags and plane. An id or a class is its JSON text, followed by a zero byte."""

    ids: Array1[np.uint8]
    classes: Array1[np.uint8]
    flags: Array1[np.uint8]
    planes: Array1[np.int64]


@ln.kernel(lanes=64)
def find_cut(item: int, text: Array1[np.uint8], end: int, level: int, scans: Array1[BraceScan]) -> None:
    """Follows the braces outside strings, and advances the scan's `depth` to that at `end`. There is one item.

    The scan's `cut` becomes the place after the last brace that closes to depth `level`, if there is one.
    """
    depth = scans[0].depth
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
                scans[0].cut = at + 1
    scans[0].depth = depth


def _string_end(text: Array1, at: int, end: int) -> int:
    """Returns the place after the quote that closes the string at `at`, or a place past the end if none does."""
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
    """Reads a point from its first number on. Returns the place after its closing bracket, or a fault."""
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


def _read_arrays(text: Array1, at: int, end: int, out: Rings, state: State) -> tuple[int, int]:
    """Reads nested arrays of points as rings. Returns the place after them or a fault, and the points' depth."""
    depth = point_depth = 0
    closed_depths = 0  # a bit for each depth at which an array has closed since its parent opened
    vertex = state.vertices
    while at < end:
        letter = text[at]
        if letter == _OPEN_ARRAY:
            at = parsing.after_spaces(text, at + 1)
            depth += 1
            if text[at] == _OPEN_ARRAY or text[at] == _CLOSE_ARRAY:
                if depth > 4:
                    return parsing.MALFORMED, 0
                closed_depths &= ~(2 << depth)
                continue
            if point_depth and depth != point_depth:
                return parsing.MALFORMED, 0
            state.place = at
            at = _read_point(text, at, out, vertex)
            point_depth = depth
            depth -= 1
            vertex += 1
            if at < 0 or not depth:
                return at, point_depth
            if text[at] == _COMMA:
                at = parsing.after_spaces(text, at + 1)
        elif letter == _CLOSE_ARRAY:
            if depth == point_depth - 1:
                parsing.close_ring(out, state, vertex, (closed_depths >> depth) & 1 == 1)
            closed_depths |= 1 << depth
            at += 1
            depth -= 1
            if not depth:
                return at, point_depth
        elif letter == _COMMA or 0 < letter <= 32:
            at += 1
        else:
            return parsing.MALFORMED, 0
    return parsing.TRUNCATED, 0


def _inner_role(role: int, key: int, nucleus: bool, flags: int) -> int:
    """Returns the role of the object under a key, given the role of the object that has the key."""
    if role == _RECORD:
        if key in (words.GEOMETRY_KEY, words.GEOMETRIES):
            return _IGNORED if nucleus and flags & words.HAS_NUCLEUS else _GEOMETRY
        if key == words.NUCLEUS_KEY and nucleus:
            return _GEOMETRY
        return _PROPERTIES if key == words.PROPERTIES_KEY else _IGNORED
    if role == _GEOMETRY and key == words.GEOMETRIES:
        return _GEOMETRY
    if role == _GEOMETRY and key == words.PLANE_KEY:
        return _PLANE
    return _CLASSIFICATION if role == _PROPERTIES and key == words.CLASSIFICATION_KEY else _IGNORED


def _copy(text: Array1, start: int, end: int, out: Array1, to: int) -> int:
    for at in range(start, end, ln.count()):
        ln.store(out, to + at - start, ln.load(text, at))
    out[to + end - start] = 0
    return to + end - start + 1


def _open_object(
    role: int, key: int, is_record: bool, dialect: Dialect, feature: _Feature, out: Rings, state: State
) -> int:
    """Returns the role of an object that starts under a key."""
    inner = _RECORD if is_record else _inner_role(role, key, dialect.nucleus, feature.object_flags)
    if is_record:
        # HoVer-Net's records stand under their ids.
        _set_span(feature.id_text, feature.key_text.start, feature.key_text.end)
        _set_span(feature.key_text, 0, 0)
        _set_span(feature.class_text, 0, 0)
        feature.object_flags = 0
        feature.outlined = 0
        feature.plane = -1
    elif inner == _PLANE:
        feature.plane = 0
    elif role == _RECORD and key == words.NUCLEUS_KEY:
        feature.object_flags |= words.HAS_NUCLEUS
        if dialect.nucleus:
            parsing.go_back(out, state, out.object_starts[state.objects])
    if inner in (_RECORD, _GEOMETRY):
        feature.shape_type = words.UNKNOWN
        feature.shape_start = state.rings
        feature.point_depth = 0
    return inner


def _close_object(text: Array1, role: int, feature: _Feature, out: Rings, metadata: Metadata, state: State) -> bool:
    """Ends an object, and returns whether it was valid.

    A geometry's type may follow its coordinates, so the two are checked against each other only here.
    """
    if role in (_RECORD, _GEOMETRY) and feature.point_depth:
        if feature.shape_type == words.MULTIPOLYGON and feature.point_depth < 4:
            return False
        if feature.shape_type == words.WITHOUT_AREA:
            parsing.go_back(out, state, feature.shape_start)
        feature.point_depth = 0
    if role == _RECORD and feature.outlined:
        metadata.flags[state.objects] = feature.object_flags
        metadata.planes[state.objects] = feature.plane
        state.id_bytes = _copy(text, feature.id_text.start, feature.id_text.end, metadata.ids, state.id_bytes)
        state.class_bytes = _copy(
            text, feature.class_text.start, feature.class_text.end, metadata.classes, state.class_bytes
        )
        parsing.close_object(out, state)
    return True


def _note_key(key: int, beyond_level: int, contours: bool, feature: _Feature) -> bool:
    """Notes whether a key holds an outline. Returns False if it shows a record at another depth than the first's."""
    holds_outline = key == words.CONTOUR if contours else words.UNKNOWN < key <= words.GEOMETRIES
    if beyond_level == 1:
        feature.outlined |= holds_outline
        return contours or key != words.FEATURES
    return beyond_level > 1 or not holds_outline or key == words.GEOMETRIES


def _note_value(span: tuple[int, int], meaning: int, role: int, key: int, contours: bool, feature: _Feature) -> None:
    """Notes a string or a number that gives a record's id, class or type."""
    start, end = span
    if key == words.ID and role in (_RECORD, _PROPERTIES):
        if meaning > words.FLAG:  # before version 0.3, QuPath gave the kind of object as its id
            feature.object_flags |= meaning - words.FLAG
        elif role == _PROPERTIES or feature.id_text.start == feature.id_text.end:
            _set_span(feature.id_text, start, end)
    elif role == _CLASSIFICATION:
        if key == words.NAME:  # a derived class has a list of names
            _set_span(feature.class_text, feature.class_text.start or start, end)
    elif role == _PROPERTIES:
        if key == words.CLASSIFICATION_KEY or (key == words.CLASS and not feature.class_text.start):
            _set_span(feature.class_text, start, end)
        elif key == words.OBJECT_TYPE and meaning > words.FLAG:
            feature.object_flags |= meaning - words.FLAG
    elif contours and key in (words.TYPE, words.NAME):
        _set_span(feature.class_text, start, end)
    elif key == words.TYPE:
        feature.shape_type = meaning


def _note_plane(text: Array1, at: int, role: int, key: int, feature: _Feature) -> None:
    """Notes QuPath's z or t, or Proseg's layer."""
    is_layer = role == _PROPERTIES and key == words.LAYER
    if (is_layer or (role == _PLANE and key in (words.Z, words.T))) and _ZERO <= text[at] <= _NINE:
        value, _ = parsing.read_number(text, at)
        number = as_int64(min(value, words.PLANES_PER_FRAME - 1))
        feature.plane = max(feature.plane, 0) + number * (words.PLANES_PER_FRAME if key == words.T else 1)


def _word_end(text: Array1, at: int) -> int:
    while text[at] > 32 and text[at] != _COMMA and text[at] != _CLOSE and text[at] != _CLOSE_ARRAY:
        at += 1
    return at


def _parse(text: Array1, end: int, dialect: Dialect, out: Rings, metadata: Metadata, state: State) -> int:
    roles = ln.scratch(np.int64, _STACK)
    keys = ln.scratch(np.int64, _STACK)
    feature = ln.scratch(_Feature)
    at = 0
    depth = state.depth
    outline_key = words.CONTOUR if dialect.contours else words.COORDINATES
    for outer in range(depth + 1):
        roles[outer] = _IGNORED
        keys[outer] = words.UNKNOWN
    _set_span(feature.key_text, 0, 0)
    while 0 <= at < end:
        start = at
        letter = text[at]
        at += 1
        if 0 < letter <= 32 or letter == _COMMA:
            continue
        role = roles[depth]
        key = keys[depth]
        state.place = start
        if letter == _OPEN:
            depth += 1
            if depth > DEEPEST:
                return parsing.TOO_DEEP
            roles[depth] = _open_object(role, key, depth == dialect.level + 1, dialect, feature, out, state)
            keys[depth] = words.UNKNOWN
            if roles[depth] == _CLASSIFICATION:
                _set_span(feature.class_text, 0, 0)
        elif letter == _CLOSE:
            depth -= 1
            if depth < 0 or not _close_object(text, role, feature, out, metadata, state):
                return parsing.MALFORMED
        elif letter == _OPEN_ARRAY and _RECORD <= role <= _GEOMETRY and key == outline_key:
            at, feature.point_depth = _read_arrays(text, start, end, out, state)
        elif letter in (_OPEN_ARRAY, _CLOSE_ARRAY):
            _set_span(feature.key_text, 0, 0)
        elif not depth or not letter:
            return parsing.MALFORMED
        else:
            at = _string_end(text, start, end) if letter == _QUOTE else _word_end(text, at)
            if at > end:
                return parsing.TRUNCATED
            after = parsing.after_spaces(text, at)
            if text[after] == _COLON or (role != _IGNORED and key != words.UNKNOWN):
                meaning = (
                    words.meaning_of(text, start + 1, at - start - 2, dialect.vocabulary)
                    if letter == _QUOTE
                    else words.UNKNOWN
                )
                if text[after] != _COLON:
                    _note_value((start, at), meaning, role, key, dialect.contours, feature)
                    _note_plane(text, start, role, key, feature)
                    continue
                if depth == dialect.level and dialect.contours:
                    _set_span(feature.key_text, start, at)
                if meaning == words.CHILDREN:
                    return parsing.HIERARCHY
                keys[depth] = meaning
                at = (
                    after + 1
                    if _note_key(meaning, depth - dialect.level, dialect.contours, feature)
                    else parsing.MALFORMED
                )
    return min(at, 0)


@ln.kernel(lanes=16)
def parse_records(
    item: int, text: Array1[np.uint8], end: int, dialect: Dialect, out: Rings, metadata: Metadata, states: Array1[State]
) -> None:
    """Parses `text[:end]`, starting at the state's `depth`. There is one item.

    The outputs need room for a vertex and a ring for every 4 bytes, an object for every 8, and as many bytes of ids and
    of classes as the text has. A record with no area, such as a point, becomes an object without rings.
    """
    state = states[0]
    state.fault = _parse(text, end, dialect, out, metadata, state)

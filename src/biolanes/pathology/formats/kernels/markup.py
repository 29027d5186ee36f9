"""Taking the vertices out of Aperio's and ASAP's XML, which are nearly all of it, before a real parser reads the rest.

Each stretch of plain <Vertex/> or <Coordinate/> elements becomes one <_ n="N"/>, with its line ends inside it.
Any element that is unusual in the least, or that the end of the text cuts, stays as it is.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.pathology.formats.kernels import text as tx
from biolanes.pathology.geometry.kernels.layout import as_int64

_LESS, _GREATER, _SLASH, _EQUALS, _QUOTE, _NEWLINE, _ZERO, _X, _Z, _COMMA, _POINT = b'<>/="\n0XZ,.'
_VERTEX, _COORDINATE, _ORDER = (int.from_bytes(word, "little") for word in (b"<Vertex ", b"<Coordin", b'Order="'))
_ATE = int.from_bytes(b"ate ", "little")
_OPENING = np.array(list(b'<_ n="'), np.uint8)
_CLOSING = np.array(list(b"/>"), np.uint8)
_DIGITS = 11  # the shortest vertex has room for them


def _word(text: Array1, at: int, length: int) -> int:
    return as_int64(tx.word_at(text, at) & (np.uint64(0xFFFFFFFFFFFFFFFF) >> np.uint64(64 - 8 * length)))


def _read_number(text: Array1, start: int) -> tuple[float, int]:
    """Both viewers write a decimal comma where Windows is set to one."""
    value, at = tx.read_number(text, start)
    if at >= 0 and text[at] == _COMMA:
        comma = at
        text[at] = _POINT
        value, at = tx.read_number(text, start)
        text[comma] = _COMMA
    return value, at


def _read_vertex(text: Array1, at: int, vertex: Array1) -> int:
    """Writes the x, y and order of the element at `at`, and returns where it ends; or 0 if it is no plain vertex."""
    if _word(text, at, 8) == _COORDINATE and _word(text, at + 8, 4) == _ATE:
        at += 12
    elif _word(text, at, 8) == _VERTEX:
        at += 8
    else:
        return 0
    found = 0
    vertex[2] = 0.0
    while text[at] != _SLASH:
        if _word(text, at, 7) == _ORDER:
            column = 3
            at = at + 7
        elif _X <= text[at] <= _Z and text[at + 1] == _EQUALS and text[at + 2] == _QUOTE:
            column = as_int64(text[at]) - _X
            at = at + 3
        else:
            return 0
        value, at = _read_number(text, at)
        if at < 0 or text[at] != _QUOTE or found >> column & 1:
            return 0
        if column != 2:
            vertex[min(column, 2)] = value
        found = found | 1 << column
        at = tx.after_spaces(text, at + 1)
    return at + 2 if found & 3 == 3 and text[at + 1] == _GREATER else 0


def _put(letters: Array1, out: Array1, to: int) -> int:
    for at in range(len(letters)):
        out[to + at] = letters[at]
    return to + len(letters)


@ln.kernel()
def take_vertices(
    item: int,
    text: Array1[np.uint8],
    out: Array1[np.uint8],
    vertices: Array2[np.float64],
    starts: Array1[np.int64],
    counts: Array1[np.int64],
) -> None:
    """Stretch N is `vertices[starts[n]:starts[n + 1]]`, where n is N less `counts[0]`. There is one item.

    The text's padding is zeros. The outputs need room for the text, and for a vertex and a stretch in every 16 bytes.
    `counts` becomes the number of stretches, and the length of `out`.
    """
    at = to = stretches = vertex = starts[0] = 0
    while at < len(text) - tx.TEXT_PADDING:
        first = at
        end = _read_vertex(text, at, vertices[vertex]) if text[at] == _LESS else 0
        if not end:
            out[to] = text[at]
            to = to + 1
            at = at + 1
            continue
        while end:
            vertex = vertex + 1
            at = end
            end = _read_vertex(text, tx.after_spaces(text, at), vertices[vertex])
        to = _put(_OPENING, out, to)
        number = counts[0] + stretches
        for place in range(_DIGITS - 1, -1, -1):
            out[to + place] = _ZERO + number % 10
            number = number // 10
        out[to + _DIGITS] = _QUOTE
        to = to + _DIGITS + 1
        lines = 0
        for letter in range(first, at):
            lines += text[letter] == _NEWLINE
        for line in range(lines):
            out[to + line] = _NEWLINE
        to = _put(_CLOSING, out, to + lines)
        stretches = stretches + 1
        starts[stretches] = vertex
    counts[0] = stretches
    counts[1] = to

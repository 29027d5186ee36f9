"""Taking the lists of points out of DSA's JSON, which are nearly all of it, before a real parser reads the rest."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.formats.kernels import text as tx
from biolanes.pathology.formats.kernels.json_records import read_arrays
from biolanes.pathology.geometry.kernels.layout import Rings, as_int64

RING_KEY = "_ring_"
_OLD_KEY, _NEW_KEY = (int.from_bytes(f'"{key}"'.encode(), "little") for key in ("points", RING_KEY))
_COLON, _OPEN_ARRAY, _SPACE, _NEWLINE, _ZERO = b":[ \n0"
_DIGITS = 10


def _replace(text: Array1, start: int, end: int, number: int) -> None:
    """By a number, spaces and as many line ends as there were, so that the parser's messages name the right line."""
    lines = 0
    for at in range(start, end):
        lines = lines + (text[at] == _NEWLINE)
        text[at] = _SPACE
    for at in range(max(end - lines, start + _DIGITS), end):
        text[at] = _NEWLINE
    for at in range(start + _DIGITS - 1, start - 1, -1):
        text[at] = _ZERO + number % 10
        number = number // 10
        if not number:
            break


@ln.kernel()
def take_points(item: int, text: Array1[np.uint8], out: Rings, state: Array1[np.int64]) -> None:
    """Each sound `"points": [[...], ...]` becomes a ring, and in the text RING_KEY and its number. There is one item.

    The output needs room for a vertex in every 4 bytes.
    """
    at = 0
    end = len(text) - tx.TEXT_PADDING
    while at < end:
        key = at
        at = at + 1
        if as_int64(tx.word_at(text, key)) != _OLD_KEY or text[tx.after_spaces(text, key + 8)] != _COLON:
            continue
        start = tx.after_spaces(text, tx.after_spaces(text, key + 8) + 1)
        ring = state[tx.RINGS]
        after, depth = read_arrays(text, start, end, out, state) if text[start] == _OPEN_ARRAY else (-1, 0)
        if after - start >= _DIGITS and depth == 2 and state[tx.RINGS] == ring + 1:
            _replace(text, start, after, ring)
            for letter in range(8):
                text[key + letter] = _NEW_KEY >> 8 * letter & 255
            at = after
        else:
            tx.go_back(out, state, ring)

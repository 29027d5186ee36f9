"""What the parsers share: reading numbers, and filling `Rings`. Every text has TEXT_PADDING bytes after its end."""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.geometry.kernels.layout import Rings, as_int64

TEXT_PADDING = 64

# The faults. A parser returns one of these in place of a position in the text.
MALFORMED = -1
NOT_A_NUMBER = -2
TRUNCATED = -3
TOO_DEEP = -4
CURVED = -5
HIERARCHY = -6

_POWERS = np.array([float(10**power) for power in range(23)])  # all that a float64 holds exactly
_WHOLE_POWERS = np.array([10**power for power in range(9)])
_PLUS, _MINUS, _POINT, _ZERO, _NINE, _LOWER_E, _LOWER_I, _LOWER_N, _OPEN, _CLOSE, _SPACE = b"+-.09ein[] "
LOWER_CASE = 32


class State(ln.Record):
    """How much a parser has written, and what stopped it."""

    vertices: int
    rings: int
    objects: int
    fault: int  # 0 if there is none
    # Only the parser of JSON uses the rest.
    depth: int  # how many objects are open where the text starts
    place: int  # in the text, near the fault
    id_bytes: int
    class_bytes: int


def word_at(text: Array1, at: int) -> np.uint64:
    return ln.view_as(text[at:], np.uint64)[0]


def _digits(text: Array1, at: int) -> tuple[int, int]:
    """Converts up to eight digits at once, within one 64-bit word. Returns their value and their count."""
    word = word_at(text, at) ^ np.uint64(0x3030303030303030)
    others = ((word + np.uint64(0x7676767676767676)) | word) & np.uint64(0x8080808080808080)
    count = as_int64(ln.trailing_zeros(others)) >> 3
    half = np.uint64(32 - 4 * count)  # in two shifts, since one of 64 bits is undefined
    word = (word << half) << half
    word = (word * np.uint64(10) + (word >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100) + (word >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
    return as_int64((word * np.uint64(10000) + (word >> np.uint64(32))) & np.uint64(0xFFFFFFFF)), count


def _scaled(mantissa: int, exponent: int) -> float:
    """Returns mantissa * 10^exponent."""
    if -22 <= exponent < 0:
        # The mantissa may be too long for a float64, so the quotient is corrected by its exact remainder.
        high = float(mantissa)
        power = _POWERS[-exponent]
        quotient = high / power
        return quotient + (ln.fma(-quotient, power, high) + (mantissa - int(high))) / power
    value = float(mantissa)
    left = min(abs(exponent), 400)
    while left:
        value = value * _POWERS[min(left, 22)] if exponent > 0 else value / _POWERS[min(left, 22)]
        left -= min(left, 22)
    return value


def _any_number(text: Array1, at: int) -> tuple[float, int]:
    """Reads a number a digit at a time. This takes signs, exponents and lengths that `read_number` passes on."""
    negative = text[at] == _MINUS
    at += negative | (text[at] == _PLUS)
    if text[at] | LOWER_CASE == _LOWER_N or text[at] | LOWER_CASE == _LOWER_I:  # NaN, null, Infinity
        return math.nan, NOT_A_NUMBER
    mantissa = exponent = digits = 0
    fraction = False
    while True:
        if _ZERO <= text[at] <= _NINE:
            if mantissa < 900_000_000_000_000_000:
                mantissa = mantissa * 10 + (text[at] - _ZERO)
                exponent = exponent - fraction
            else:
                exponent += not fraction
            digits += 1
        elif text[at] == _POINT and not fraction:
            fraction = True
        else:
            break
        at += 1
    if text[at] | LOWER_CASE == _LOWER_E:
        sign = -1 if text[at + 1] == _MINUS else 1
        at += 1 + ((text[at + 1] == _MINUS) | (text[at + 1] == _PLUS))
        power, count = _digits(text, at)
        exponent = exponent + sign * power
        at = at + count
        digits = digits if 0 < count < 8 else 0
    value = _scaled(mantissa, exponent)
    return -value if negative else value, at if digits else MALFORMED


def read_number(text: Array1, start: int) -> tuple[float, int]:
    """Reads a decimal number. Returns the nearest float64, and where the number ends or else a fault."""
    mantissa, whole = _digits(text, start)
    at = start + whole
    places = 0
    if text[at] == _POINT:
        part, places = _digits(text, at + 1)
        mantissa = mantissa * _WHOLE_POWERS[places] + part
        at = at + 1 + places
    if not 0 < whole < 8 or text[at] | LOWER_CASE == _LOWER_E:
        return _any_number(text, start)
    if places < 8:
        return mantissa / _POWERS[places], at
    part, more = _digits(text, at)
    if whole + more > 10 or more == 8 or text[at + more] | LOWER_CASE == _LOWER_E:
        return _any_number(text, start)
    return _scaled(mantissa * _WHOLE_POWERS[more] + part, -8 - more), at + more


def after_spaces(text: Array1, at: int) -> int:
    while 0 < text[at] <= 32:
        at += 1
    return at


def close_ring(out: Rings, state: State, vertices: int, hole: bool) -> None:
    """Ends a ring after that many vertices in all, unless it is empty."""
    if vertices > state.vertices:
        out.holes[state.rings] = hole
        out.ring_starts[state.rings + 1] = vertices
        state.vertices = vertices
        state.rings += 1


def go_back(out: Rings, state: State, rings: int) -> None:
    """Discards all but the first so many rings."""
    state.rings = rings
    state.vertices = out.ring_starts[rings]


def close_object(out: Rings, state: State) -> None:
    state.objects += 1
    out.object_starts[state.objects] = state.rings


@ln.kernel()
def parse_list(
    item: int,
    text: Array1[np.uint8],
    offsets: Array1[np.int64],
    separator: int,
    values: Array1[np.float64],
    starts: Array1[np.int64],
) -> None:
    """Reads row `item`, such as "[1:2:3] ", into `values` from `starts[item]` on. Items run in order.

    A NaN stands for what is not a number, and ends the row. Rows end with a space. `values` is as long as the text.
    """
    at = offsets[item]
    end = offsets[item + 1] - 1
    count = starts[item]
    if at < end:
        at += text[at] == _OPEN
        end -= text[end - 1] == _CLOSE
    while True:
        while at < end and text[at] == _SPACE:
            at += 1
        value, after = read_number(text, at)
        while 0 <= after < end and text[after] == _SPACE:
            after += 1
        well_formed = after == end or (0 <= after < end and text[after] == separator)
        values[count] = value if well_formed else math.nan
        count += 1
        at = after + 1
        if not well_formed or at > end:
            break
    starts[item + 1] = count

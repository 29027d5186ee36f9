"""What the parsers share: numbers, and the rings that they fill. A text has TEXT_PADDING bytes after its end."""

import math

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.geometry.kernels.layout import Rings, as_int64

TEXT_PADDING = 64

# Faults. A parser returns one in place of a position.
MALFORMED = -1
NOT_A_NUMBER = -2
TRUNCATED = -3
TOO_DEEP = -4
CURVED = -5
HIERARCHY = -6

# The elements of a parser's state
VERTICES, RINGS, OBJECTS, FAULT = range(4)

_POWERS = np.array([float(10**power) for power in range(23)])  # all that a float64 holds exactly
_WHOLE_POWERS = np.array([10**power for power in range(9)])
_PLUS, _MINUS, _POINT, _ZERO, _NINE, _LOWER_E, _LOWER_I, _LOWER_N, _OPEN, _CLOSE, _SPACE = b"+-.09ein[] "
LOWER_CASE = 32


def word_at(text: Array1, at: int) -> np.uint64:
    return ln.view_as(text[at:], np.uint64)[0]


def _digits(text: Array1, at: int) -> tuple[int, int]:
    """The value of up to eight digits, taken at once, and how many they are."""
    word = word_at(text, at) ^ np.uint64(0x3030303030303030)
    others = ((word + np.uint64(0x7676767676767676)) | word) & np.uint64(0x8080808080808080)
    count = as_int64(ln.trailing_zeros(others)) >> 3
    half = np.uint64(32 - 4 * count)  # in two shifts, since one of 64 bits is undefined
    word = (word << half) << half
    word = (word * np.uint64(10) + (word >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100) + (word >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
    return as_int64((word * np.uint64(10000) + (word >> np.uint64(32))) & np.uint64(0xFFFFFFFF)), count


def _scaled(mantissa: int, exponent: int) -> float:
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
    """The nearest float64 to a decimal number, and where the number ends; or a fault."""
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


def close_ring(out: Rings, state: Array1, vertices: int, hole: bool) -> None:
    """Ends a ring at that vertex, unless it is empty."""
    if vertices > state[VERTICES]:
        out.holes[state[RINGS]] = hole
        out.ring_starts[state[RINGS] + 1] = vertices
        state[VERTICES] = vertices
        state[RINGS] += 1


def go_back(out: Rings, state: Array1, rings: int) -> None:
    """Forgets all but the first so many rings."""
    state[RINGS] = rings
    state[VERTICES] = out.ring_starts[rings]


def close_object(out: Rings, state: Array1) -> None:
    state[OBJECTS] += 1
    out.object_starts[state[OBJECTS]] = state[RINGS]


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
    at, end = at + (at < end and text[at] == _OPEN), end - (at < end and text[end - 1] == _CLOSE)
    while True:
        while at < end and text[at] == _SPACE:
            at += 1
        value, after = read_number(text, at)
        while 0 <= after < end and text[after] == _SPACE:
            after += 1
        sound = after == end or (0 <= after < end and text[after] == separator)
        values[count] = value if sound else math.nan
        count = count + 1
        at = after + 1
        if not sound or at > end:
            break
    starts[item + 1] = count

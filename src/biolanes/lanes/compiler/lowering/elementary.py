"""The exponential and the logarithm, from arithmetic alone.

LLVM would call the C library once for each lane on a CPU, and has nothing to call on a GPU.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import types
from numba.core.errors import TypingError

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import Emitter, Value, implements
from biolanes.lanes.compiler.lowering.elementwise import convert_to, maximum, minimum, on_floats, reinterpret_as, select


class _Format(NamedTuple):
    """A float type's layout, and the lengths of the series that reach its precision."""

    integer: Any
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    ln2_high: float  # so few bits that its product with any exponent is exact
    ln2_low: float


_FORMATS = {
    types.float32: _Format(types.int32, 23, 127, 8, 4, 355 / 512, math.log(2) - 355 / 512),
    types.float64: _Format(types.int64, 52, 1023, 14, 10, 2977044471 / 2**32, 1.9082149292705877e-10),
}


def _format_of(x: Value) -> _Format:
    if not x.is_float:
        raise TypingError(f"this needs floats, not {x.type}")
    return _FORMATS[x.dtype]


def _polynomial(e: Emitter, x: Value, coefficients: Sequence[float]) -> Value:
    result = e.value(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = on_floats("fma", e, x, result, coefficient)
    return result


@implements(operations.exp)
def exp(e: Emitter, x: Value) -> Value:
    """exp(x) = 2^n exp(r), where n is the whole number nearest to x / ln 2."""
    form = _format_of(x)
    limit = (form.bias + form.fraction_bits + 3) * math.log(2)
    held = minimum(e, maximum(e, x, e.value(-limit)), e.value(limit))
    n = on_floats("rint", e, held * (1 / math.log(2)))
    r = on_floats("fma", e, n, -form.ln2_low, on_floats("fma", e, n, -form.ln2_high, held))
    result = _polynomial(e, r, [1 / math.factorial(term) for term in range(form.exp_terms)])
    # In two factors, each of which is a normal number even when the result overflows or is subnormal.
    whole = convert_to(e, convert_to(e, n, types.int32), form.integer)
    for part in (whole >> 1, whole - (whole >> 1)):
        result = result * reinterpret_as(e, (part + form.bias) << form.fraction_bits, x.dtype)
    return select(e, x.equals(x), result, x)


@implements(operations.log)
def log(e: Emitter, x: Value) -> Value:
    """log(x) = n ln 2 + 2 artanh(f / (2 + f)), where x = 2^n (1 + f) and 1 + f is within a factor of sqrt 2 of 1."""
    form = _format_of(x)
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = reinterpret_as(e, select(e, subnormal, x * 2.0**form.fraction_bits, x), form.integer)
    root_half = ((form.bias - 1) << form.fraction_bits) + int((math.sqrt(2) - 1) * 2**form.fraction_bits)
    exponent = (bits - root_half) >> form.fraction_bits
    f = reinterpret_as(e, bits - (exponent << form.fraction_bits), x.dtype) - 1.0
    n = convert_to(e, convert_to(e, exponent, types.int32), x.dtype)
    n = select(e, subnormal, n - form.fraction_bits, n)
    s = f / (f + 2.0)
    tail = s * s * _polynomial(e, s * s, [2 / (2 * term + 3) for term in range(form.log_terms)])
    # 2s = f - sf, which leaves the leading term f exact.
    small = on_floats("fma", e, s, tail - f, n * form.ln2_low)
    result = on_floats("fma", e, n, form.ln2_high, f + small)
    result = select(e, x < math.inf, result, x)
    return select(e, x <= 0.0, select(e, x < 0.0, x * math.nan, x - math.inf), result)

"""Complex vectors, and the lane-by-lane operations that treat them and real ones alike."""

import functools
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.errors import TypingError
from numba.extending import models, register_model

from biolanes.lanes import matrices, operations
from biolanes.lanes.compiler.emitter import Emitter, Value, implements, register
from biolanes.lanes.compiler.lowering import elementwise
from biolanes.lanes.compiler.lowering.elementwise import coerce, convert_to, negate, on_floats, reinterpret_as
from biolanes.lanes.compiler.types import Vector


class Complex(types.Type):
    """A vector of real parts and a vector of imaginary parts."""

    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        self.dtype = vector.dtype
        super().__init__(f"complex {vector}")


@register_model(Complex)
class _ComplexModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Complex) -> None:
        super().__init__(manager, kind, ir.ArrayType(manager.lookup(kind.vector).get_value_type(), 2))


def split(e: Emitter, x: Value) -> list[Value]:
    """The one or two parts of an entry."""
    if not isinstance(x.type, Complex):
        return [x]
    return [Value(e, x.type.vector, e.builder.extract_value(x.llvm, place)) for place in range(2)]


def joined(e: Emitter, parts: list[Value]) -> Value:
    """The reverse of `split`."""
    if len(parts) == 1:
        return parts[0]
    kind = Complex(parts[0].type)
    pair = e.llvm_type(kind)(ir.Undefined)
    for place, part in enumerate(parts):
        pair = e.builder.insert_value(pair, part.llvm, place)
    return Value(e, kind, pair)


def padded(e: Emitter, x: Value, vector: Vector, parts: int) -> list[Value]:
    """The parts of an entry, a real vector or a scalar, with a zero for one that it lacks."""
    found = [coerce(e, part, vector) for part in split(e, x)]
    return found + [coerce(e, e.value(0), vector)] * (parts - len(found))


def _alike(e: Emitter, x: Value, y: Value) -> list[tuple[Value, Value]]:
    """The matching parts of two operands, which are both made complex if either is."""
    vector = e.vector_of((x if hasattr(x.type, "dtype") else y).dtype)
    parts = max(len(split(e, z)) for z in (x, y))
    return list(zip(padded(e, x, vector, parts), padded(e, y, vector, parts), strict=True))


@implements(operations.complex)
def complex_entry(e: Emitter, real: Value, imaginary: Value) -> Value:
    vector = (real if real.is_vector else imaginary).type
    if not isinstance(vector, Vector) or not isinstance(vector.dtype, types.Float):
        raise TypingError(f"this needs a vector of floats, not {real.type} and {imaginary.type}")
    return joined(e, [coerce(e, real, vector), coerce(e, imaginary, vector)])


def _fused(e: Emitter, total: Value | None, x: Value, y: Value) -> Value:
    if total is None:
        return x * y
    if e.unit.target.name == "generic":  # there `fma` is a call to the C library
        return total + x * y
    return on_floats("fma", e, x, y, total)


@implements(matrices.add_product)
def add_product(e: Emitter, total: Value | None, x: Value, y: Value) -> Value:
    sums: dict[int, Value] = {} if total is None else dict(enumerate(split(e, total)))
    # Part 0 is real and part 1 imaginary, so a product belongs to part i ^ j, and is negated if both are imaginary.
    for i, left in enumerate(split(e, x)):
        for j, right in enumerate(split(e, y)):
            sums[i ^ j] = _fused(e, sums.get(i ^ j), negate(e, left) if i & j else left, right)
    return joined(e, list(sums.values()))


def _partwise(function: Any, e: Emitter, x: Value, y: Value) -> Value:
    return joined(e, [function(left, right) for left, right in _alike(e, x, y)])


_PAIRS = [
    (Complex, Complex),
    *((Complex, k) for k in (Vector, types.Number)),
    (Vector, Complex),
    (types.Number, Complex),
]
for _name in ("add", "sub", "mul"):
    _emit: Any = functools.partial(_partwise, getattr(operator, _name))
    if _name == "mul":
        _emit = lambda e, x, y: add_product(e, None, x, y)  # noqa: E731
    register(getattr(operator, _name), _emit, *_PAIRS)
    register(getattr(operator, f"i{_name}"), _emit, *_PAIRS)

register(operator.neg, lambda e, x: joined(e, [negate(e, part) for part in split(e, x)]), (Complex,))
register(matrices.real, lambda e, x: split(e, x)[0])
register(matrices.imaginary, lambda e, x: padded(e, x, e.vector_of(x.dtype), 2)[1])


@implements(matrices.conjugate)
def conjugate(e: Emitter, x: Value) -> Value:
    first, *rest = split(e, x)
    return joined(e, [first, *(negate(e, part) for part in rest)])


@implements(matrices.add_square)
def add_square(e: Emitter, total: Value | None, x: Value) -> Value:
    for part in split(e, x):
        total = _fused(e, total, part, part)
    assert total is not None
    return total


def _bits(e: Emitter, x: Value) -> Value:
    return reinterpret_as(e, x, types.Integer.from_bitwidth(x.dtype.bitwidth))


@implements(matrices.larger_magnitude)
def larger_magnitude(e: Emitter, peak: Value | None, x: Value) -> Value:
    # As integers, floats without a sign keep their order, and NaN comes after infinity.
    sizes = [on_floats("fabs", e, part) for part in split(e, x)] + ([] if peak is None else [peak])
    largest = functools.reduce(functools.partial(elementwise.maximum, e), (_bits(e, size) for size in sizes))
    return reinterpret_as(e, largest, x.dtype)


register(matrices.magnitude, lambda e, x: larger_magnitude(e, None, x))


@implements(matrices.where)
def where(e: Emitter, mask: Value, if_true: Value, if_false: Value) -> Value:
    return _partwise(functools.partial(elementwise.select, e, mask), e, if_true, if_false)


@implements(matrices.exponent_of)
def exponent_of(e: Emitter, x: Value) -> Value:
    facts = np.finfo(x.dtype.name)
    field = convert_to(e, _bits(e, on_floats("fabs", e, x)) >> facts.nmant, types.int32) - (facts.maxexp - 1)
    held = elementwise.maximum(e, elementwise.minimum(e, field, e.value(-facts.minexp)), e.value(facts.minexp))
    return convert_to(e, held, x.dtype)


@implements(matrices.two_to)
def two_to(e: Emitter, exponent: Value) -> Value:
    facts = np.finfo(exponent.dtype.name)
    field = convert_to(e, convert_to(e, exponent, types.int32) + (facts.maxexp - 1), _bits(e, exponent).dtype)
    return reinterpret_as(e, field << facts.nmant, exponent.dtype)


@implements(matrices.reciprocal)
def reciprocal(e: Emitter, x: Value) -> Value:
    if not isinstance(x.type, Complex):
        return e.value(1.0) / x
    scale = two_to(e, negate(e, exponent_of(e, larger_magnitude(e, None, x))))
    near_one = add_product(e, None, x, scale)
    return add_product(e, None, conjugate(e, near_one), scale / add_square(e, None, near_one))

"""Operations that know where a lane is, or move values between lanes.

Each is written for `threads` threads of `width` adjacent lanes. With one thread the exchanges between threads drop out.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from biolanes.lanes import operations
from biolanes.lanes.compiler.elementwise import coerce, convert_to, maximum, minimum, select
from biolanes.lanes.compiler.emitter import Emitter, Value, implements, register, suffix
from biolanes.lanes.compiler.types import I1, I32


def _vector(x: Value) -> Value:
    if not x.is_vector:
        raise TypingError(f"this needs a vector, not {x.type}")
    return x


def _mask(x: Value) -> Value:
    if _vector(x).dtype != types.boolean:
        raise TypingError(f"this needs a mask, not {x.type}")
    return x


def group_size(e: Emitter, group: Value) -> int:
    size = e.unit.lanes if group.is_none else group.literal("group")
    if size < 1 or size & (size - 1) or e.unit.lanes % size:
        raise TypingError(f"a group of {size} is not a power of two that divides {e.unit.lanes} lanes")
    return size


@implements(operations.count)
def count(e: Emitter) -> Value:
    return e.value(e.unit.width * e.unit.threads)


def lane_numbers(e: Emitter) -> Value:
    kind = e.vector_of(types.int32)
    own = Value(e, kind, e.llvm_type(kind)(list(range(kind.width))))
    return own + Value(e, types.int32, e.builder.trunc(e.first_lane(), I32))


@implements(operations.iota)
def iota(e: Emitter, dtype: Value) -> Value:
    return lane_numbers(e) if dtype.is_none else convert_to(e, lane_numbers(e), dtype.dtype)


@implements(operations.sync)
def sync(e: Emitter) -> None:
    e.fence()


def _shifted(e: Emitter, x: Value, fill: Value, by: int, group: int) -> Value:
    width, filler = e.unit.width, coerce(e, fill, x.type)
    if e.unit.threads == 1:
        order = [lane - by if 0 <= lane % group - by < group else width + lane for lane in range(width)]
        return x.like(e.shuffle(x.llvm, filler.llvm, order))
    near, first = divmod(-by, width)
    low, high = (
        e.from_thread(x.llvm, e.builder.add(e.thread(), I32(away))) if away else x.llvm
        for away in (near, near + 1 if first else 0)
    )
    source = (lane_numbers(e) & (group - 1)) - by
    return select(
        e, (source >= 0) & (source < group), x.like(e.shuffle(low, high, range(first, first + width))), filler
    )


@implements(operations.shift)
def shift(e: Emitter, x: Value, fill: Value, by: Value, group: Value) -> Value:
    return _shifted(e, _vector(x), fill, by.literal("by"), group_size(e, group))


def _exchanged(e: Emitter, x: Value, distance: int) -> Value:
    between, within = divmod(distance, e.unit.width)
    other = e.from_thread(x.llvm, e.builder.xor(e.thread(), I32(between))) if between else x.llvm
    return x.like(e.shuffle(other, other, [lane ^ within for lane in range(e.unit.width)]))


@implements(operations.exchange)
def exchange(e: Emitter, x: Value, distance: Value) -> Value:
    if not 0 <= distance.literal("distance") < e.unit.lanes:
        raise TypingError(f"distance must be below the {e.unit.lanes} lanes")
    return _exchanged(e, _vector(x), distance.literal("distance"))


@implements(operations.extract)
def extract(e: Emitter, x: Value, lane: Value) -> Value:
    number, width = e.builder.trunc(e.index(lane), I32), I32(_vector(x).type.width)
    scalar = e.builder.extract_element(x.llvm, e.builder.urem(number, width))
    return Value(e, x.dtype, e.from_thread(scalar, e.builder.udiv(number, width)) if e.unit.threads > 1 else scalar)


def _across_threads(e: Emitter, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combines a scalar of each thread."""
    for step in range(e.unit.threads.bit_length() - 1):
        x = combine(x, x.like(e.from_thread(x.llvm, e.builder.xor(e.thread(), I32(1 << step)))))
    return x


def _reduce(name: str, e: Emitter, x: Value, group: Value) -> Value:
    combine = operator.add if name == "add" else functools.partial(minimum if name == "min" else maximum, e)
    if group.is_none and not _vector(x).is_float:  # the order can't matter, so LLVM may choose it
        name = name if name == "add" else ("s" if x.is_signed else "u") + name
        own = e.call(f"llvm.vector.reduce.{name}.{suffix(x.llvm.type)}", x.llvm.type.element, x.llvm)
        return _across_threads(e, Value(e, x.dtype, own), combine)
    for step in range(group_size(e, group).bit_length() - 1):
        x = combine(x, _exchanged(e, x, 1 << step))
    if not group.is_none:
        return x
    # The two sides of a sum agree, but those of a minimum with a NaN or with zeros of both signs may not.
    return Value(e, x.dtype, e.builder.extract_element(x.llvm, I32(0))) if name == "add" else extract(e, x, e.value(0))


register(operations.smallest, functools.partial(_reduce, "min"))
register(operations.largest, functools.partial(_reduce, "max"))


def _own_bits(e: Emitter, mask: Value) -> Any:
    return e.builder.bitcast(_mask(mask).llvm, ir.IntType(mask.type.width))


def _as_int64(e: Emitter, number: Any) -> Value:
    resize = e.builder.trunc if number.type.width > 64 else e.builder.zext
    return Value(e, types.int64, resize(number, ir.IntType(64)))


def true_lanes(e: Emitter, mask: Value) -> Value:
    own = convert_to(e, _as_int64(e, e.intrinsic("ctpop", _own_bits(e, mask))), types.int32)
    return convert_to(e, _across_threads(e, own, operator.add), types.int64)


@implements(operations.total)
def total(e: Emitter, x: Value, group: Value) -> Value:
    if x.dtype != types.boolean:
        return _reduce("add", e, x, group)
    return true_lanes(e, x) if group.is_none else _reduce("add", e, convert_to(e, x, types.int32), group)


@implements(operations.running_total)
def running_total(e: Emitter, x: Value) -> Value:
    for step in range(e.unit.lanes.bit_length() - 1):
        x = x + _shifted(e, _vector(x), e.value(0), 1 << step, e.unit.lanes)
    return x


@implements(operations.any_of)
def any_of(e: Emitter, mask: Value) -> Value:
    bits = _own_bits(e, mask)
    return _across_threads(e, Value(e, types.boolean, e.builder.icmp_unsigned("!=", bits, bits.type(0))), operator.or_)


@implements(operations.all_of)
def all_of(e: Emitter, mask: Value) -> Value:
    some_false = any_of(e, mask.like(e.builder.not_(_mask(mask).llvm)))
    return some_false.like(e.builder.not_(some_false.llvm))


@implements(operations.first_of)
def first_of(e: Emitter, mask: Value) -> Value:
    own = _as_int64(e, e.intrinsic("cttz", _own_bits(e, mask), I1(0)))
    if e.unit.threads == 1:
        return own
    lane = convert_to(e, select(e, own < e.unit.width, own + own.like(e.first_lane()), e.unit.lanes), types.int32)
    return convert_to(e, _across_threads(e, lane, functools.partial(minimum, e)), types.int64)


@implements(operations.bits_of)
def bits_of(e: Emitter, mask: Value) -> Value:
    if e.unit.lanes > 64:
        raise TypingError(f"bits_of can't hold {e.unit.lanes} lanes")
    own = e.builder.shl(_as_int64(e, _own_bits(e, mask)).llvm, e.first_lane())
    return _across_threads(e, Value(e, types.uint64, own), operator.or_)

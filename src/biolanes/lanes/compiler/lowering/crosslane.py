"""Operations that know where a lane is, or move values between lanes.

Each is written for `threads` threads of `width` adjacent lanes. With one thread the exchanges between threads drop out.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import WHOLE_WARP, Emitter, Value, bits_in, implements, register, suffix
from biolanes.lanes.compiler.lowering.elementwise import coerce, convert_to, invert, maximum, minimum, select
from biolanes.lanes.compiler.types import I1, I32

_EXTREMES = {"min": minimum, "max": maximum}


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
    width = e.unit.width
    filler = coerce(e, fill, x.type)
    if e.unit.threads == 1:
        order = [lane - by if 0 <= lane % group - by < group else width + lane for lane in range(width)]
        return x.like(e.shuffle(x.llvm, filler.llvm, order))
    # A thread's new lanes start at lane `first` of the thread `near` places away, and run on into the next thread.
    near, first = divmod(-by, width)
    by_thread = not fill.is_vector and group >= width

    def of_thread(away: int, lanes: range) -> Any:
        if not away or not lanes:
            return x.carried()
        thread = Value(e, types.int32, e.thread())
        theirs = Value.received(e, x.type, e.from_thread(x.carried(), (thread + away).llvm, lanes))
        if by_thread:
            source = (thread & (group // width - 1)) + away
            theirs = select(e, (source >= 0) & (source < group // width), theirs, filler)
        return theirs.carried()

    pair = of_thread(near, range(first, width)), of_thread(near + 1, range(first))
    moved = Value.received(e, x.type, e.shuffle(*pair, range(first, first + width)))
    source = (lane_numbers(e) & (group - 1)) - by
    return moved if by_thread else select(e, (source >= 0) & (source < group), moved, filler)


@implements(operations.shift)
def shift(e: Emitter, x: Value, fill: Value, by: Value, group: Value) -> Value:
    return _shifted(e, _vector(x), fill, by.literal("by"), group_size(e, group))


def _exchanged(e: Emitter, x: Value, distance: int) -> Value:
    between, within = divmod(distance, e.unit.width)
    other = e.from_thread(x.carried(), e.builder.xor(e.thread(), I32(between))) if between else x.carried()
    return Value.received(e, x.type, e.shuffle(other, other, [lane ^ within for lane in range(e.unit.width)]))


@implements(operations.exchange)
def exchange(e: Emitter, x: Value, distance: Value) -> Value:
    if not 0 <= distance.literal("distance") < e.unit.lanes:
        raise TypingError(f"distance must be below the {e.unit.lanes} lanes")
    return _exchanged(e, _vector(x), distance.literal("distance"))


@implements(operations.extract)
def extract(e: Emitter, x: Value, lane: Value) -> Value:
    number = e.builder.trunc(e.index(lane), I32)
    width = I32(_vector(x).type.width)
    place = e.builder.urem(number, width)
    if e.unit.threads == 1:
        return Value(e, x.dtype, e.builder.extract_element(x.llvm, place))
    scalar = e.builder.extract_element(x.llvm, I32(0))
    for other in map(I32, range(1, x.type.width)):  # a variable index would move the vector to local memory
        wanted = e.builder.icmp_unsigned("==", place, other)
        scalar = e.builder.select(wanted, e.builder.extract_element(x.llvm, other), scalar)
    return Value(e, x.dtype, e.from_thread(scalar, e.builder.udiv(number, width)))


def _combine(name: str, e: Emitter, x: Value, y: Value) -> Value:
    return _EXTREMES[name](e, x, y) if name in _EXTREMES else x + y


def _across_threads(name: str, e: Emitter, x: Value) -> Value:
    """Reduces one integer from each thread of the warp."""
    if e.unit.capability >= 80 and bits_in(x.llvm.type) <= 32:
        word = convert_to(e, x, types.int32 if x.is_signed else types.uint32)
        name = "u" + name if name in _EXTREMES and not x.is_signed else name
        return convert_to(e, word.like(e.call(f"llvm.nvvm.redux.sync.{name}", I32, word.llvm, WHOLE_WARP)), x.dtype)
    for step in range(e.unit.threads.bit_length() - 1):
        x = _combine(name, e, x, x.like(e.from_thread(x.llvm, e.builder.xor(e.thread(), I32(1 << step)))))
    return x


def _reduce(name: str, e: Emitter, x: Value, group: Value) -> Value:
    if group.is_none and not _vector(x).is_float:  # the order can't matter, so LLVM may choose it
        signed = name if name == "add" else ("s" if x.is_signed else "u") + name
        own = e.call(f"llvm.vector.reduce.{signed}.{suffix(x.llvm.type)}", x.llvm.type.element, x.llvm)
        return _across_threads(name, e, Value(e, x.dtype, own))
    for step in range(group_size(e, group).bit_length() - 1):
        x = _combine(name, e, x, _exchanged(e, x, 1 << step))
    if not group.is_none:
        return x
    # The two sides of a sum agree, but those of a minimum with a NaN or with zeros of both signs may not.
    return Value(e, x.dtype, e.builder.extract_element(x.llvm, I32(0))) if name == "add" else extract(e, x, e.value(0))


register(operations.smallest, functools.partial(_reduce, "min"))
register(operations.largest, functools.partial(_reduce, "max"))


def _own_bits(e: Emitter, mask: Value) -> Any:
    """This thread's lanes of a mask, as the bits of an integer."""
    return e.builder.bitcast(_mask(mask).llvm, ir.IntType(mask.type.width))


def _as_int64(e: Emitter, number: Any) -> Value:
    resize = e.builder.trunc if number.type.width > 64 else e.builder.zext
    return Value(e, types.int64, resize(number, ir.IntType(64)))


def _ballots(e: Emitter, mask: Value) -> list[Any]:
    """For each of a thread's lanes, a bit from every thread."""
    return [e.ballot(e.builder.extract_element(mask.llvm, I32(lane))) for lane in range(_mask(mask).type.width)]


def true_lanes(e: Emitter, mask: Value) -> Value:
    if e.unit.threads > 1 and e.unit.width <= 4:
        counts = [_as_int64(e, e.intrinsic("ctpop", ballot)) for ballot in _ballots(e, mask)]
        return sum(counts[1:], counts[0])
    own = convert_to(e, _as_int64(e, e.intrinsic("ctpop", _own_bits(e, mask))), types.int32)
    return convert_to(e, _across_threads("add", e, own), types.int64)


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
    carried = _mask(mask).carried()
    bits = e.builder.bitcast(carried, ir.IntType(bits_in(carried.type)))
    if e.unit.threads > 1:
        bits = e.ballot(e.builder.icmp_unsigned("!=", bits, bits.type(0)))
    return Value(e, types.boolean, e.builder.icmp_unsigned("!=", bits, bits.type(0)))


@implements(operations.all_of)
def all_of(e: Emitter, mask: Value) -> Value:
    some_false = any_of(e, invert(e, _mask(mask)))
    return some_false.like(e.builder.not_(some_false.llvm))


@implements(operations.first_of)
def first_of(e: Emitter, mask: Value) -> Value:
    own = _as_int64(e, e.intrinsic("cttz", _own_bits(e, mask), I1(0)))
    if e.unit.threads == 1:
        return own
    thread = Value(e, types.int32, e.intrinsic("cttz", e.ballot((own < e.unit.width).llvm), I1(0)))
    if e.unit.width > 1:
        place = thread.like(e.from_thread(convert_to(e, own, types.int32).llvm, thread.llvm))
        thread = minimum(e, thread * e.unit.width + place, e.value(e.unit.lanes))
    return convert_to(e, thread, types.int64)


@implements(operations.bits_of)
def bits_of(e: Emitter, mask: Value) -> Value:
    if e.unit.lanes > 64:
        raise TypingError(f"bits_of can't hold {e.unit.lanes} lanes")
    if e.unit.threads == 1:
        return convert_to(e, _as_int64(e, _own_bits(e, mask)), types.uint64)
    words = [convert_to(e, _as_int64(e, ballot), types.uint64) for ballot in _ballots(e, mask)]
    if len(words) == 1:
        return words[0]
    for distance in (16, 8, 4, 2, 1):  # moves bit i to bit 2i
        kept = (2**64 - 1) // (2**distance + 1)
        words = [(word | word << distance) & kept for word in words]
    return words[0] | words[1] << 1

"""Arithmetic on 8- and 16-bit lanes on a GPU, which has no instructions for bytes and few for pairs of halves.

LLVM would take a word apart and put it together again around each operation. So between operations these lanes are
carried in *fields* that the chip can compute with: 16 bits from sm_90 on, two to a register, and 32 bits before that.
A lane that is narrower than its field is held as its distance from its type's least value. Signed and unsigned lanes
then have one order, and a saturating sum is a sum held to 0..255, which is a single instruction on sm_90. A mask's
field is all ones or all zeros.

Each function gives None where it has nothing better than the general code.
"""

from typing import Any

from llvmlite import ir
from numba import types

from biolanes.lanes.compiler.emitter import Emitter, Value, bits_in
from biolanes.lanes.compiler.types import I32, Vector

# Selectors of prmt. A nibble names a byte, or with 8 added that byte's sign.
_SAME = 0x3210
_EVEN_BYTES = 0x6420
_SIGN_OF_EACH_HALF = 0xBB99


def _field(x: Value) -> int:
    return x.type.field if x.is_vector else 0


def _has_room(x: Value) -> bool:
    """Whether the field is wider than the lane, so that a sum can't overflow it."""
    return x.dtype != types.boolean and _field(x) > x.dtype.bitwidth


def _all(fields: Any, number: int) -> Any:
    return fields.type([number] * fields.type.count)


def _words(e: Emitter, vector: Any) -> Any:
    return e.builder.bitcast(vector, ir.VectorType(I32, bits_in(vector.type) // 32))


def _permuted(e: Emitter, kind: Any, picks: list[tuple[Any, Any, int]]) -> Any:
    """A vector of one word for each (low word, high word, selector)."""
    result = ir.VectorType(I32, len(picks))(None)
    for place, (low, high, selector) in enumerate(picks):
        result = e.builder.insert_element(result, e.call("llvm.nvvm.prmt", I32, low, high, I32(selector)), I32(place))
    return e.builder.bitcast(result, kind)


def _each_word(e: Emitter, vector: Any) -> list[Any]:
    words = _words(e, vector)
    return [e.builder.extract_element(words, I32(place)) for place in range(words.type.count)]


def _signs(e: Emitter, halves: Any) -> Any:
    """All ones in each 16-bit field whose top bit is set, and zeros in the others."""
    return _permuted(e, halves.type, [(word, I32(0), _SIGN_OF_EACH_HALF) for word in _each_word(e, halves)])


def _on_words(e: Emitter, name: str, x: Any, y: Any) -> Any:
    return e.builder.bitcast(getattr(e.builder, name)(_words(e, x), _words(e, y)), x.type)


def _blend(e: Emitter, mask: Any, if_set: Any, if_clear: Any) -> Any:
    return _on_words(e, "xor", if_clear, _on_words(e, "and_", mask, _on_words(e, "xor", if_set, if_clear)))


def unpacked(e: Emitter, kind: Vector, lanes: Any) -> Value | None:
    """Spreads lanes that have just been loaded into their fields."""
    size = bits_in(lanes.type.element) // 8
    field = kind.field // 8
    if field <= size or bits_in(lanes.type) % 32:
        return None
    # Beside a lane's own bytes stands its sign, or a byte of the second operand, which is zero.
    nibbles = [
        first + byte if byte < size else first + size - 1 + 8 if kind.dtype.signed else 4
        for first in range(0, 4, size)
        for byte in range(field)
    ]
    selectors = [sum(n << 4 * i for i, n in enumerate(nibbles[at : at + 4])) for at in range(0, len(nibbles), 4)]
    picks = [(word, I32(0), selector) for word in _each_word(e, lanes) for selector in selectors]
    fields = _permuted(e, e.context.get_value_type(kind), picks)
    # A sum takes the same constant off again, and LLVM cancels the two.
    return Value.received(e, kind, e.builder.sub(fields, _all(fields, kind.dtype.minval)))


def for_storing(e: Emitter, x: Value) -> Any:
    """The reverse of `unpacked`."""
    if not (_has_room(x) and _field(x) == 16 and x.type.width % 4 == 0):
        return x.llvm
    words = _each_word(e, x.carried())
    lanes = _permuted(
        e, x.llvm.type, [(low, high, _EVEN_BYTES) for low, high in zip(words[::2], words[1::2], strict=True)]
    )
    return _on_words(e, "xor", lanes, _all(lanes, x.dtype.minval))


def _sum(e: Emitter, name: str, x: Value, y: Value) -> Any:
    """The fields of a sum or difference that has not yet been brought into range."""
    builder = e.builder
    a = x.carried()
    b = y.carried()
    least = x.dtype.minval
    if name == "add":
        return builder.add(builder.add(a, b), _all(a, least))
    # Pairs of halves can't be subtracted, but whole words can if no field borrows from the next.
    spare = 1 << x.dtype.bitwidth
    return builder.sub(_on_words(e, "sub", builder.add(a, _all(a, spare)), b), _all(a, spare + least))


def arithmetic(e: Emitter, instruction: str, x: Value, y: Value) -> Value | None:
    if instruction in ("add", "sub") and _has_room(x):
        fields = _sum(e, instruction, x, y)
        return Value.received(e, x.type, _on_words(e, "and_", fields, _all(fields, (1 << x.dtype.bitwidth) - 1)))
    if instruction not in ("and_", "or_", "xor") or not _field(x):
        return None
    a = x.carried()
    b = y.carried()
    if not (_has_room(x) and x.is_signed):
        return Value.received(e, x.type, getattr(e.builder, instruction)(a, b))
    sign = _all(a, -x.dtype.minval)
    fields = _on_words(e, instruction, _on_words(e, "xor", a, sign), _on_words(e, "xor", b, sign))
    return Value.received(e, x.type, _on_words(e, "xor", fields, sign))


def _saturated_halves(e: Emitter, a: Any, b: Any) -> Any:
    wrapped = e.builder.add(a, b)
    overflowed = _on_words(e, "and_", _on_words(e, "xor", wrapped, a), _on_words(e, "xor", wrapped, b))
    return _blend(e, _signs(e, overflowed), _on_words(e, "xor", _signs(e, b), _all(b, 0x7FFF)), wrapped)


def on_integers(e: Emitter, name: str, x: Value, y: Value) -> Value | None:
    """`name` is min, max, add.sat or sub.sat."""
    if _has_room(x) and name in ("min", "max"):
        return Value.received(e, x.type, e.intrinsic(f"s{name}", x.carried(), y.carried()))
    if _has_room(x):
        fields = _sum(e, name.removesuffix(".sat"), x, y)
        if x.is_signed or name == "add.sat":
            # Given two constants, LLVM would take the maximum first, and the chip fuses only the other order.
            words = _each_word(e, _all(fields, (1 << x.dtype.bitwidth) - 1))
            fields = e.intrinsic("smin", fields, _permuted(e, fields.type, [(word, word, _SAME) for word in words]))
        if x.is_signed or name == "sub.sat":
            fields = e.intrinsic("smax", fields, _all(fields, 0))
        return Value.received(e, x.type, fields)
    if _field(x) and x.is_signed and name == "add.sat":
        return x.like(_saturated_halves(e, x.llvm, y.llvm))
    if _field(x) and x.is_signed and name == "sub.sat":
        return x.like(e.builder.not_(_saturated_halves(e, e.builder.not_(x.llvm), y.llvm)))
    return None


def _at_most(e: Emitter, x: Value, y: Value) -> Any:
    """The mask of x <= y, in 16-bit fields."""
    a = x.carried()
    b = y.carried()
    if _has_room(x):
        return _signs(e, _on_words(e, "add", _on_words(e, "sub", b, a), _all(a, -0x8000)))
    # x + ~y is negative. Operands of one sign give it that sign, and an unsigned lane's top bit counts the other way.
    b = _on_words(e, "xor", b, _all(b, -1))
    wrapped = e.builder.add(a, b)
    agreed = a if x.is_signed else e.builder.not_(a)
    return _signs(e, _blend(e, _on_words(e, "xor", a, b), wrapped, agreed))


def compare(e: Emitter, sign: str, x: Value, y: Value) -> Value | None:
    if not _field(x) or x.dtype == types.boolean:
        return None
    if _field(x) == 32:
        return x.like(e.builder.icmp_signed(sign, x.carried(), y.carried()), types.boolean)
    if sign in ("==", "!="):
        different = _on_words(e, "xor", x.carried(), y.carried())
        ones = _all(different, -1)
        mask = _signs(e, _on_words(e, "and_", e.builder.add(different, ones), e.builder.xor(different, ones)))
    else:
        mask = _at_most(e, x, y) if sign in ("<=", ">") else _at_most(e, y, x)
    mask = _on_words(e, "xor", mask, _all(mask, -1)) if sign in ("!=", "<", ">") else mask
    return Value.received(e, e.vector_of(types.boolean), mask)


def select(e: Emitter, mask: Value, x: Value, y: Value) -> Value | None:
    if not _field(x):
        return None
    if _field(mask):
        return Value.received(e, x.type, _blend(e, mask.carried(), x.carried(), y.carried()))
    return Value.received(e, x.type, e.builder.select(mask.llvm, x.carried(), y.carried()))

"""Reads and writes that replace a gather or scatter by whole loads and shuffles: look-ups and transpositions."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import Emitter, Value, bits_in, implements
from biolanes.lanes.compiler.lowering.arrays import Memory, make_array
from biolanes.lanes.compiler.lowering.elementwise import convert_to, select
from biolanes.lanes.compiler.lowering.loads import gather, lane_offsets
from biolanes.lanes.compiler.types import I64, Buffer


class _Permutation(NamedTuple):
    """An instruction that fills `lanes` lanes from a table of `entries`, which it wants repeated to fill a register."""

    intrinsic: str
    entries: int
    lanes: int


_PERMUTATIONS = {
    ("avx512vbmi", 8): _Permutation("x86.avx512.permvar.qi.512", 64, 64),
    ("avx512", 8): _Permutation("x86.avx512.pshuf.b.512", 16, 64),
    ("avx512", 16): _Permutation("x86.avx512.permvar.hi.512", 32, 32),
    ("avx512", 32): _Permutation("x86.avx512.permvar.si.512", 16, 16),
    ("avx2", 8): _Permutation("x86.avx2.pshuf.b", 16, 32),
    ("avx2", 32): _Permutation("x86.avx2.permd", 8, 8),
    ("neon", 8): _Permutation("aarch64.neon.tbl1.v16i8", 16, 16),
}
_MOST_PIECES = 4  # with more, a gather is as fast


def _permutation(e: Emitter, bits: int, size: int) -> _Permutation | None:
    """The target's instruction for a table of `size` elements of so many bits, if it beats a gather."""
    target = e.unit.target
    has_vbmi = target.name == "avx512" and ("+avx512vbmi," in target.features or target.processor.startswith("icelake"))
    found = (has_vbmi and _PERMUTATIONS.get(("avx512vbmi", bits))) or _PERMUTATIONS.get((target.name, bits))
    return found if found and size <= _MOST_PIECES * found.entries and e.unit.width % found.lanes == 0 else None


@implements(operations.lookup)
def lookup(e: Emitter, table: Value, at: Value, index: Value, size: Value) -> Value:
    memory = Memory(e, table)
    entries = size.literal("size")
    first = memory.span(at, entries)
    bits = bits_in(memory.element)
    part = make_array(e, Buffer(table.dtype, 1, table.type.alignment), memory.pointer(first), [I64(entries)])
    if (native := _permutation(e, bits, entries)) is None:
        return gather(e, part, index)
    Memory(e, part).check(index)
    index = convert_to(e, index, getattr(types, f"uint{bits}"))
    register = ir.VectorType(ir.IntType(bits), native.lanes)
    pieces = e.split((index & (native.entries - 1)).llvm, native.lanes)
    result = None
    for start in range(0, entries, native.entries):
        block = memory.block(e.builder.add(first, I64(start)), min(native.entries, entries - start))
        order = [lane % native.entries % block.type.count for lane in range(native.lanes)]
        filled = e.builder.bitcast(e.shuffle(block, block, order), register)
        found = e.concatenate([e.call(f"llvm.{native.intrinsic}", register, filled, piece) for piece in pieces])
        value = memory.loaded(e.builder.bitcast(found, ir.VectorType(memory.element, e.unit.width)))
        result = value if result is None else select(e, index >= start, value, result)
    assert result is not None
    return result


def _rounds(e: Emitter, vectors: list[Any], regroup: Callable[[Emitter, list[Any]], list[Any]]) -> list[Any]:
    """Transposes n vectors, by regrouping them log2(n) times."""
    if len(vectors) & (len(vectors) - 1):
        raise TypingError(f"a row of {len(vectors)} is not a power of two")
    for _ in range(len(vectors).bit_length() - 1):
        vectors = regroup(e, vectors)
    return vectors


def _unzip(e: Emitter, vectors: list[Any]) -> list[Any]:
    """All the even elements, then all the odd ones."""
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    return [e.shuffle(low, high, range(odd, 2 * e.unit.width, 2)) for odd in (0, 1) for low, high in pairs]


def _zip(e: Emitter, vectors: list[Any]) -> list[Any]:
    """The reverse of `_unzip`."""
    width = e.unit.width
    half = len(vectors) // 2
    order = [place // 2 + width * (place % 2) for place in range(2 * width)]
    pairs = zip(vectors[:half], vectors[half:], strict=True)
    return [e.shuffle(even, odd, part) for even, odd in pairs for part in (order[:width], order[width:])]


@implements(operations.gather_rows)
def gather_rows(e: Emitter, array: Value, index: Value, width: Value) -> Value:
    memory = Memory(e, array)
    size = width.literal("width")
    memory.check(index, span=size)
    rows = e.concatenate([memory.block(offset, size) for offset in lane_offsets(e, index)])
    columns = [memory.loaded(column) for column in _rounds(e, e.split(rows, e.unit.width), _unzip)]
    kind = types.UniTuple(columns[0].type, size)
    return Value(e, kind, e.context.make_tuple(e.builder, kind, [column.carried() for column in columns]))


@implements(operations.scatter_rows)
def scatter_rows(e: Emitter, array: Value, index: Value, values: Value) -> None:
    memory = Memory(e, array)
    columns = [memory.storable(column) for column in values.parts()]
    memory.check(index, span=len(columns))
    rows = e.split(e.concatenate(_rounds(e, columns, _zip)), len(columns))
    for offset, row in zip(lane_offsets(e, index), rows, strict=True):
        e.builder.store(row, memory.pointer(offset), align=memory.kind.alignment)

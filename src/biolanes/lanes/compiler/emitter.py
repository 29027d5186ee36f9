"""The tools with which an operation emits its code, and its registration with Numba.

An operation is one function, `emit(emitter, *values) -> value`. Numba asks first for the type of its result and later
for its code; the first question is answered by emitting into a function that is thrown away.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from biolanes.lanes.compiler.types import I32, I64, POINTER, VOID, Vector
from biolanes.lanes.targets import Target

FAULT = "lanes_fault"
"""The variable that a failed bounds check leaves the address of its text in."""

WHOLE_WARP = I32(-1)
WARPS_IN_BLOCK = 4
"""A block has fewer only if their scratch would not fit. Then a multiprocessor runs out of blocks before it is full."""


class Unit(NamedTuple):
    """The vector unit that is being compiled for."""

    target: Target
    lanes: int
    checked: bool

    @property
    def threads(self) -> int:
        return self.target.threads

    @property
    def capability(self) -> int:
        """A GPU's compute capability, or 0."""
        return int(self.target.processor.removeprefix("sm_")) if self.threads > 1 else 0

    @property
    def width(self) -> int:
        """The adjacent lanes that each thread holds."""
        if not self.lanes:
            raise TypingError("a kernel that uses vectors needs @kernel(lanes=...)")
        return self.lanes // self.threads


class Compiling:
    """Numba has no place for a target of ours, so it is kept here. One kernel is compiled at a time."""

    unit: Unit


OPERATORS: dict[Any, Callable[..., "Value"]] = {}
"""The code of Python's operators, which `elementwise` fills in."""


def _operator(function: Any, *, reflected: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        pair = (self, self.emitter.value(other))
        return OPERATORS[function](self.emitter, *(pair[::-1] if reflected else pair))

    return apply


def _flip_sign(e: "Emitter", kind: Vector, lanes: Any) -> Any:
    """Converts lanes to their distance from their type's least value, or back."""
    least = getattr(kind.dtype, "minval", 0)
    return e.builder.xor(lanes, lanes.type([least] * kind.width)) if least else lanes


class Value:
    """An LLVM value with its Numba type. Operators emit code, and keep a scalar's type as they keep a vector's."""

    def __init__(self, emitter: "Emitter", kind: Any, llvm: Any) -> None:
        self.emitter = emitter
        self.type = kind
        self.llvm = llvm
        self._fields: Any = None

    @classmethod
    def received(cls, e: "Emitter", kind: Any, carried: Any) -> "Value":
        """The reverse of `carried`."""
        if not isinstance(kind, Vector) or not kind.field:
            return cls(e, kind, carried)
        lanes = e.builder.trunc(carried, e.llvm_type(kind))
        value = cls(e, kind, lanes if lanes is carried else _flip_sign(e, kind, lanes))
        value._fields = carried
        return value

    def carried(self) -> Any:
        """The LLVM value that stands for this one between operations."""
        if self._fields is not None:
            return self._fields
        e = self.emitter
        if not self.is_vector or (fields := e.context.get_value_type(self.type)) == self.llvm.type:
            return self.llvm
        extend = e.builder.sext if self.dtype == types.boolean else e.builder.zext
        return extend(_flip_sign(e, self.type, self.llvm), fields)

    @property
    def is_vector(self) -> bool:
        return isinstance(self.type, Vector)

    @property
    def is_none(self) -> bool:
        return isinstance(self.type, types.NoneType)

    @property
    def dtype(self) -> Any:
        """The type of a scalar, the element type of a vector or array, or the type that `np.float32` names."""
        if isinstance(self.type, types.NumberClass | types.DType):
            return self.type.dtype
        return getattr(self.type, "dtype", None) or types.unliteral(self.type)

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return bool(getattr(self.dtype, "signed", False))

    def literal(self, name: str) -> int:
        if not isinstance(self.type, types.IntegerLiteral):
            raise TypingError(f"{name} must be a literal or a compiled-in constant")
        return int(self.type.literal_value)

    def parts(self) -> list["Value"]:
        """The members of a tuple, or anything else by itself."""
        if not isinstance(self.type, types.BaseTuple):
            return [self]
        members = cgutils.unpack_tuple(self.emitter.builder, self.llvm, len(self.type))
        return [Value.received(self.emitter, kind, member) for kind, member in zip(self.type, members, strict=True)]

    def like(self, llvm: Any, dtype: Any = None) -> "Value":
        """Wraps a result that has as many lanes as this value, and its element type unless another is given."""
        dtype = dtype or self.dtype
        return Value(self.emitter, self.emitter.vector_of(dtype) if self.is_vector else dtype, llvm)

    __add__ = _operator(operator.add)
    __radd__ = _operator(operator.add, reflected=True)
    __sub__ = _operator(operator.sub)
    __rsub__ = _operator(operator.sub, reflected=True)
    __mul__ = _operator(operator.mul)
    __rmul__ = _operator(operator.mul, reflected=True)
    __truediv__ = _operator(operator.truediv)
    __and__ = _operator(operator.and_)
    __or__ = _operator(operator.or_)
    __lshift__ = _operator(operator.lshift)
    __rshift__ = _operator(operator.rshift)
    __xor__ = _operator(operator.xor)
    __lt__ = _operator(operator.lt)
    __le__ = _operator(operator.le)
    __gt__ = _operator(operator.gt)
    __ge__ = _operator(operator.ge)
    equals = _operator(operator.eq)


class Emitter:
    """Appends instructions for the current unit to a function."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder
        self.unit = Compiling.unit

    def llvm_type(self, kind: Any) -> Any:
        """The type of `Value.llvm`."""
        return self.context.get_value_type(Vector(kind.dtype, kind.width) if isinstance(kind, Vector) else kind)

    def vector_of(self, dtype: Any) -> Vector:
        """The unit's vector type for an element type."""
        width = self.unit.width
        narrow = isinstance(dtype, types.Integer) and dtype.bitwidth < 32
        if self.unit.threads == 1 or width % 2:
            return Vector(dtype, width)
        if self.unit.capability >= 90:
            return Vector(dtype, width, 16 if narrow or dtype == types.boolean else 0)
        return Vector(dtype, width, 32 if narrow else 0)

    def value(self, number: Any) -> Value:
        """A Python number as a constant."""
        if isinstance(number, Value):
            return number
        kind = types.float64 if isinstance(number, float) else types.literal(number)
        return Value(self, kind, self.llvm_type(kind)(number))

    def index(self, value: Value) -> Any:
        """An integer as an LLVM int64."""
        if not isinstance(value.type, types.Integer | types.Boolean):
            raise TypingError(f"an index must be an integer, not {value.type}")
        return self.context.cast(self.builder, value.llvm, value.dtype, types.int64)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), args)

    def intrinsic(self, name: str, *args: Any) -> Any:
        """Calls an LLVM intrinsic whose result has the type of its first argument."""
        return self.call(f"llvm.{name}.{suffix(args[0].type)}", args[0].type, *args)

    def shuffle(self, x: Any, y: Any, order: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(x, y, ir.VectorType(I32, len(order))(list(order)))

    def broadcast(self, scalar: Any, width: int) -> Any:
        one = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        return self.shuffle(one, one, [0] * width)

    def concatenate(self, pieces: Sequence[Any]) -> Any:
        """Joins a power of two of equal LLVM vectors."""
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self.shuffle(low, high, range(2 * low.type.count)) for low, high in pairs]
        return pieces[0]

    def split(self, vector: Any, width: int) -> list[Any]:
        return [self.shuffle(vector, vector, range(at, at + width)) for at in range(0, vector.type.count, width)]

    def require(self, condition: Any, complaint: str) -> None:
        """Ends the kernel with an IndexError unless the condition holds."""
        with cgutils.if_unlikely(self.builder, self.builder.not_(condition)):
            where = getattr(self.builder.module, "name", "")
            text = self.context.insert_const_string(self.builder.module, f"{complaint}, in {where}")
            self.builder.store(self.builder.bitcast(text, POINTER), fault_variable(self.builder.module))
            self.context.call_conv.return_exc(self.builder)

    def thread(self) -> Any:
        """This thread's number in its warp."""
        return self.call("llvm.nvvm.read.ptx.sreg.tid.x", I32) if self.unit.threads > 1 else I32(0)

    def warp(self) -> Any:
        """The warp's number in its block. The shuffle shows the assembler that all of its threads agree."""
        return self.from_thread(self.call("llvm.nvvm.read.ptx.sreg.tid.y", I32), I32(0))

    def fence(self) -> None:
        """Waits for the warp's threads, and makes their stores visible to each other."""
        if self.unit.threads > 1:
            self.call("llvm.nvvm.bar.warp.sync", VOID, WHOLE_WARP)

    def ballot(self, condition: Any) -> Any:
        """An int32 whose bit t is thread t's condition."""
        return self.call("llvm.nvvm.vote.ballot.sync", I32, WHOLE_WARP, condition)

    def from_thread(self, value: Any, source: Any, lanes: range | None = None) -> Any:
        """What thread `source`, modulo the warp's size, has for an LLVM scalar or vector, or for some of its lanes."""
        builder = self.builder
        bits = bits_in(value.type)
        whole = ir.IntType(bits)
        words = -(-bits // 32)
        padded = builder.bitcast(
            builder.zext(builder.bitcast(value, whole), ir.IntType(32 * words)), ir.VectorType(I32, words)
        )
        lane_bits = bits // getattr(value.type, "count", 1)
        wanted = range(lanes.start * lane_bits // 32, -(-lanes.stop * lane_bits // 32)) if lanes else range(words)
        for word in map(I32, wanted):
            sent = builder.extract_element(padded, word)
            received = self.call("llvm.nvvm.shfl.sync.idx.i32", I32, WHOLE_WARP, sent, source, I32(31))
            padded = builder.insert_element(padded, received, word)
        return builder.bitcast(builder.trunc(builder.bitcast(padded, ir.IntType(32 * words)), whole), value.type)

    def first_lane(self) -> Any:
        """The number of this thread's first lane, as an int64."""
        return self.builder.mul(self.builder.zext(self.thread(), I64), I64(self.unit.width))


def fault_variable(module: Any) -> Any:
    if FAULT not in module.globals:
        variable = ir.GlobalVariable(module, POINTER, FAULT)
        variable.linkage = "weak"
        variable.initializer = POINTER(None)
    return module.globals[FAULT]


def suffix(llvm_type: Any) -> str:
    """How the name of an LLVM intrinsic spells a type, such as v8f32."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return str(llvm_type.intrinsic_name)


def bits_in(llvm_type: Any) -> int:
    if isinstance(llvm_type, ir.VectorType):
        return llvm_type.count * bits_in(llvm_type.element)
    return int(llvm_type.intrinsic_name[1:])


Emit = Callable[..., Value | None]


@functools.cache
def _result_type(emit: Emit, kinds: tuple[Any, ...], unit: Unit) -> Any:
    context = cpu_target.target_context
    function = ir.Function(ir.Module(), context.call_conv.get_function_type(types.void, ()), "trial")
    emitter = Emitter(context, ir.IRBuilder(function.append_basic_block()))
    values = [Value.received(emitter, kind, context.get_value_type(kind)(ir.Undefined)) for kind in kinds]
    with context.push_code_library(SimpleNamespace(add_linking_library=lambda library: None)):
        result = emit(emitter, *values)
    return types.void if result is None else result.type


def register(function: Any, emit: Emit, *patterns: tuple[Any, ...]) -> None:
    """Gives `function` its code: for arguments whose Numba types fit one of the patterns, or for any."""
    declared = None if patterns else inspect.signature(function)

    def fits(kinds: tuple[Any, ...], pattern: tuple[Any, ...]) -> bool:
        pairs = zip(kinds, pattern, strict=False)
        return len(kinds) == len(pattern) and all(wanted is types.Any or isinstance(k, wanted) for k, wanted in pairs)

    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, kinds: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            if declared is None:
                wanted = any(fits(kinds, pattern) for pattern in patterns)
                return _result_type(emit, kinds, Compiling.unit)(*kinds) if wanted else None
            try:
                bound = declared.bind(*kinds, **keywords)
            except TypeError as error:
                raise TypingError(f"{function.__name__}({', '.join(declared.parameters)}): {error}") from None
            bound.apply_defaults()
            kinds = tuple(
                k if isinstance(k, types.Type) else types.none if k is None else types.literal(k) for k in bound.args
            )
            return _result_type(emit, kinds, Compiling.unit)(*kinds).replace(pysig=declared)

    def lower(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        emitter = Emitter(context, builder)
        result = emit(
            emitter, *(Value.received(emitter, kind, arg) for kind, arg in zip(signature.args, args, strict=True))
        )
        return context.get_dummy_value() if result is None else result.carried()

    infer_global(function)(Template)
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def implements(function: Any, *patterns: tuple[Any, ...]) -> Callable[[Any], Any]:
    """`register`, as a decorator."""

    def decorate(emit: Any) -> Any:
        register(function, emit, *patterns)
        return emit

    return decorate

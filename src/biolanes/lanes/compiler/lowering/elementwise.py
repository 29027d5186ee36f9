"""Operations that treat each lane by itself: operators, arithmetic, conversions."""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.errors import TypingError

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import OPERATORS, Emitter, Value, bits_in, implements, register
from biolanes.lanes.compiler.lowering import gpu_narrow
from biolanes.lanes.compiler.types import I1, Vector
from biolanes.lanes.recipe import KernelError


def coerce(e: Emitter, x: Value, kind: Any) -> Value:
    """Gives `x` the scalar or vector type `kind`. An integer is clamped, and a float never becomes an integer."""
    if x.is_vector:
        if x.type != kind:
            raise TypingError(f"{x.type} is not {kind}: use convert")
        return x
    dtype = getattr(kind, "dtype", kind)
    scalar = x.llvm
    if not isinstance(x.type, types.Number | types.Boolean) or (x.is_float and not isinstance(dtype, types.Float)):
        raise TypingError(f"{x.type} can't stand for {dtype}")
    if isinstance(dtype, types.Integer) and isinstance(x.dtype, types.Integer):
        if isinstance(x.type, types.IntegerLiteral):
            if not dtype.minval <= x.type.literal_value <= dtype.maxval:
                # After a TypingError, Numba would try again with a plain int64.
                raise KernelError(f"{x.type.literal_value} does not fit {dtype}")
        else:
            sign = "s" if x.is_signed else "u"
            if dtype.minval > x.dtype.minval:
                scalar = e.intrinsic(f"{sign}max", scalar, scalar.type(dtype.minval))
            if dtype.maxval < x.dtype.maxval:
                scalar = e.intrinsic(f"{sign}min", scalar, scalar.type(dtype.maxval))
    scalar = e.context.cast(e.builder, scalar, x.dtype, dtype)
    return Value(e, kind, e.broadcast(scalar, kind.width) if isinstance(kind, Vector) else scalar)


def unify(e: Emitter, *values: Value) -> list[Value]:
    """Gives the values one type: a vector's if there is one, else the narrowest float's, else the widest integer's."""
    kinds = [x.type for x in values if x.is_vector]
    kinds = kinds or sorted((x.dtype for x in values if x.is_float), key=lambda kind: kind.bitwidth)
    if not kinds:
        variables = [x.dtype for x in values if not isinstance(x.type, types.Literal)]
        kinds = [e.context.typing_context.unify_types(*(variables or [x.dtype for x in values]))]
    return [coerce(e, x, kinds[0]) for x in values]


def _require_floats(*values: Value) -> None:
    if not all(x.is_float for x in values):
        raise TypingError(f"this needs floats, not {values[0].type}")


def _require_integers(*values: Value) -> None:
    if not all(isinstance(x.dtype, types.Integer) for x in values):
        raise TypingError(f"this needs integers, not {values[0].type}")


# An operator -> its instruction for floats, signed integers and unsigned integers, and whether masks have it.
_ARITHMETIC = {
    "add": ("fadd", "add", "add", False),
    "sub": ("fsub", "sub", "sub", False),
    "mul": ("fmul", "mul", "mul", False),
    "truediv": ("fdiv", None, None, False),
    "and": (None, "and_", "and_", True),
    "or": (None, "or_", "or_", True),
    "xor": (None, "xor", "xor", True),
    "lshift": (None, "shl", "shl", False),
    "rshift": (None, "ashr", "lshr", False),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_BINARY = ((Vector, Vector), (Vector, types.Any), (types.Any, Vector))


def _arithmetic(name: str, e: Emitter, x: Value, y: Value) -> Value:
    x, y = unify(e, x, y)
    on_floats, on_signed, on_unsigned, on_masks = _ARITHMETIC[name]
    instruction = on_floats if x.is_float else on_signed if x.is_signed else on_unsigned
    if instruction is None or (x.dtype == types.boolean and not on_masks):
        raise TypingError(f"{x.type} has no operator {name}")
    if better := gpu_narrow.arithmetic(e, instruction, x, y):
        return better
    result = getattr(e.builder, instruction)(x.llvm, y.llvm)
    if name.endswith("shift"):  # LLVM leaves a shift by the type's size or more undefined; here the bits run out
        limit = coerce(e, e.value(x.dtype.bitwidth - 1), x.type).llvm
        spent = e.builder.ashr(x.llvm, limit) if instruction == "ashr" else x.llvm.type(None)
        result = e.builder.select(e.builder.icmp_unsigned(">", y.llvm, limit), spent, result)
    return x.like(result)


def _compare(sign: str, e: Emitter, x: Value, y: Value) -> Value:
    x, y = unify(e, x, y)
    if better := gpu_narrow.compare(e, sign, x, y):
        return better
    if x.is_float:
        compare = e.builder.fcmp_unordered if sign == "!=" else e.builder.fcmp_ordered
    else:
        compare = e.builder.icmp_signed if x.is_signed else e.builder.icmp_unsigned
    return x.like(compare(sign, x.llvm, y.llvm), types.boolean)


for _name in _ARITHMETIC:
    _emit = OPERATORS[getattr(operator, f"__{_name}__")] = functools.partial(_arithmetic, _name)
    register(getattr(operator, f"__{_name}__"), _emit, *_BINARY)
    register(getattr(operator, f"__i{_name}__"), _emit, *_BINARY)
for _name, _sign in _COMPARISONS.items():
    _emit = OPERATORS[getattr(operator, _name)] = functools.partial(_compare, _sign)
    register(getattr(operator, _name), _emit, *_BINARY)


@implements(operator.neg, (Vector,))
def negate(e: Emitter, x: Value) -> Value:
    return x.like(e.builder.fneg(x.llvm)) if x.is_float else 0 - x


@implements(operator.invert, (Vector,))
def invert(e: Emitter, x: Value) -> Value:
    if x.is_float:
        raise TypingError(f"{x.type} has no operator ~")
    return x ^ x.like(x.llvm.type([-1] * x.type.width))


@implements(operations.splat)
def splat(e: Emitter, value: Value, dtype: Value) -> Value:
    return coerce(e, value, e.vector_of(dtype.dtype))


@implements(operations.select)
def select(e: Emitter, mask: Value, if_true: Value, if_false: Value) -> Value:
    if mask.dtype != types.boolean:
        raise TypingError(f"select needs a mask, not {mask.type}")
    x = e.value(if_true)
    y = e.value(if_false)
    if mask.is_vector and all(isinstance(side.type, types.IntegerLiteral) for side in (x, y)):
        x = coerce(e, x, types.int32)
    x, y = unify(e, x, y)
    if mask.is_vector:
        x, y = (coerce(e, side, e.vector_of(x.dtype)) for side in (x, y))
    return gpu_narrow.select(e, mask, x, y) or x.like(e.builder.select(mask.llvm, x.llvm, y.llvm))


def _on_integers(name: str, e: Emitter, x: Value, y: Value) -> Value:
    x, y = unify(e, x, y)
    _require_integers(x)
    intrinsic = ("s" if x.is_signed else "u") + name
    return gpu_narrow.on_integers(e, name, x, y) or x.like(e.intrinsic(intrinsic, x.llvm, y.llvm))


@implements(operations.minimum)
def minimum(e: Emitter, x: Value, y: Value) -> Value:
    return select(e, x < y, x, y) if x.is_float or y.is_float else _on_integers("min", e, x, y)


@implements(operations.maximum)
def maximum(e: Emitter, x: Value, y: Value) -> Value:
    return select(e, x > y, x, y) if x.is_float or y.is_float else _on_integers("max", e, x, y)


register(operations.add_saturated, functools.partial(_on_integers, "add.sat"))
register(operations.subtract_saturated, functools.partial(_on_integers, "sub.sat"))


@implements(operations.multiply_high)
def multiply_high(e: Emitter, x: Value, y: Value) -> Value:
    x, y = unify(e, x, y)
    _require_integers(x)
    bits = x.dtype.bitwidth
    builder = e.builder
    wide = ir.VectorType(ir.IntType(2 * bits), x.type.width) if x.is_vector else ir.IntType(2 * bits)
    extend = builder.sext if x.is_signed else builder.zext
    product = builder.mul(extend(x.llvm, wide), extend(y.llvm, wide))
    return x.like(builder.trunc(builder.lshr(product, wide([bits] * wide.count if x.is_vector else bits)), x.llvm.type))


def on_floats(name: str, e: Emitter, *values: Any) -> Value:
    """Calls the LLVM intrinsic of this name on floats."""
    values = tuple(unify(e, *map(e.value, values)))
    _require_floats(*values)
    return values[0].like(e.intrinsic(name, *(x.llvm for x in values)))


for _name in ("fma", "copysign", "sqrt", "floor", "rint"):
    register(getattr(operations, _name), functools.partial(on_floats, _name))


@implements(operations.absolute)
def absolute(e: Emitter, x: Value) -> Value:
    if x.is_float:
        return on_floats("fabs", e, x)
    return x.like(e.intrinsic("abs", x.llvm, I1(0))) if x.is_signed else x.like(x.llvm)


register(abs, absolute, (Vector,))


def _count_bits(name: str, flags: tuple[Any, ...], e: Emitter, x: Value) -> Value:
    _require_integers(x)
    counted = x.like(e.intrinsic(name, x.llvm, *flags))
    return counted if x.is_vector else convert_to(e, counted, types.int64)


register(operations.count_ones, functools.partial(_count_bits, "ctpop", ()))
register(operations.leading_zeros, functools.partial(_count_bits, "ctlz", (I1(0),)))
register(operations.trailing_zeros, functools.partial(_count_bits, "cttz", (I1(0),)))


def _retyped(e: Emitter, x: Value, dtype: Any) -> Any:
    return e.llvm_type(Vector(dtype, x.type.width) if x.is_vector else dtype)


def convert_to(e: Emitter, x: Value, dtype: Any) -> Value:
    if dtype == types.boolean and x.dtype != dtype:
        return _compare("!=", e, x, e.value(0))
    wanted = _retyped(e, x, dtype)
    growth = bits_in(wanted) - bits_in(x.llvm.type)
    if x.is_float != isinstance(dtype, types.Float):
        instruction = ("fptosi" if dtype.signed else "fptoui") if x.is_float else "sitofp" if x.is_signed else "uitofp"
    elif growth == 0:
        return x.like(x.llvm, dtype)
    elif x.is_float:
        instruction = "fpext" if growth > 0 else "fptrunc"
    else:
        instruction = "trunc" if growth < 0 else "sext" if x.is_signed else "zext"
    return x.like(getattr(e.builder, instruction)(x.llvm, wanted), dtype)


def reinterpret_as(e: Emitter, x: Value, dtype: Any) -> Value:
    wanted = _retyped(e, x, dtype)
    if bits_in(wanted) != bits_in(x.llvm.type):
        raise TypingError(f"{x.dtype} and {dtype} differ in size")
    return x.like(e.builder.bitcast(x.llvm, wanted), dtype)


register(operations.convert, lambda e, x, dtype: convert_to(e, x, dtype.dtype))
register(operations.reinterpret, lambda e, x, dtype: reinterpret_as(e, x, dtype.dtype))

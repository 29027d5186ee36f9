"""Loops that tell the optimiser whether to unroll them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from biolanes.lanes import operations
from biolanes.lanes.compiler.emitter import Emitter, Value, implements
from biolanes.lanes.compiler.types import I64


class HintedRange(types.SimpleIteratorType):
    """An iterator that counts up. Its value is the address of the next index, and the end."""

    def __init__(self) -> None:
        super().__init__("hinted range", types.int64)


@register_model(HintedRange)
class _HintedRangeModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: HintedRange) -> None:
        super().__init__(manager, kind, ir.LiteralStructType([I64.as_pointer(), I64]))


def _hint_at_next_loop(builder: Any, hint: str) -> None:
    """Leads all branches back to the loop that is about to be entered through one block, which carries the hint.

    Numba emits blocks in any order, so some of those branches exist, and its builder is wrapped to catch the others.
    """
    module = builder.module
    terminate = builder._set_terminator
    header: Any = None
    latch: Any = None

    def redirect(branch: Any) -> Any:
        branch.operands = [latch if target is header else target for target in branch.operands]
        return branch

    def terminate_and_redirect(branch: Any) -> Any:
        nonlocal header, latch
        if header is not None:
            return terminate(redirect(branch))
        header = branch.operands[-1]
        latch = builder.append_basic_block("latch")
        for block in builder.function.blocks:
            if block.is_terminated:
                redirect(block.terminator)
        loop = ir.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, module.add_metadata([f"llvm.loop.unroll.{hint}"]))
        ir.IRBuilder(latch).branch(header).set_metadata("llvm.loop", loop)
        return terminate(branch)

    builder._set_terminator = terminate_and_redirect


def _hinted_range(e: Emitter, first: Value, last: Value, hint: str) -> Value:
    _hint_at_next_loop(e.builder, hint)
    cursor = cgutils.alloca_once_value(e.builder, e.index(first))
    return Value(
        e, HintedRange(), cgutils.make_anonymous_struct(e.builder, [cursor, e.index(last)], e.llvm_type(HintedRange()))
    )


@implements(operations.unrolled)
def unrolled(e: Emitter, first: Value, last: Value) -> Value:
    # Unrolled bounds checks would take very long to compile.
    return _hinted_range(e, first, last, "disable" if e.unit.checked else "full")


@implements(operations.rolled)
def rolled(e: Emitter, first: Value, last: Value) -> Value:
    return _hinted_range(e, first, last, "disable")


@lower_builtin("iternext", HintedRange)
@iternext_impl(RefType.UNTRACKED)
def _next_index(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    cursor, last = cgutils.unpack_tuple(builder, args[0], 2)
    index = builder.load(cursor)
    builder.store(builder.add(index, I64(1), flags=["nsw"]), cursor)
    result.set_valid(builder.icmp_signed("<", index, last))
    result.yield_(index)

"""The fields of records. Each lies at a constant offset from its record's address."""

from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, lower_setattr_generic, typeof_impl

from biolanes.lanes.compiler.emitter import Emitter, Value
from biolanes.lanes.compiler.lowering import arrays
from biolanes.lanes.compiler.types import I8, I64, POINTER, Buffer, Reference, element_type
from biolanes.lanes.records import RecordClass


@typeof_impl.register(RecordClass)
def _type_of_class(record: RecordClass, context: Any) -> Any:
    return types.DType(element_type(record.dtype))


def _field_type(record: Reference, name: str) -> Any:
    dtype, _, alignment = record.field(name)
    element = element_type(dtype.base, alignment)
    return Buffer(element, dtype.ndim, alignment, aligned_rows=False) if dtype.ndim else element


def _field_address(e: Emitter, record: Reference, llvm: Any, name: str) -> Any:
    address = e.builder.gep(e.builder.extract_value(llvm, 0), [I64(record.field(name).offset)], source_etype=I8)
    address.type = POINTER
    return address


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, record: Reference, name: str) -> Any:
        return _field_type(record, name)


@lower_getattr_generic(Reference)
def _get_field(context: Any, builder: Any, record: Reference, llvm: Any, name: str) -> Any:
    e = Emitter(context, builder)
    kind = _field_type(record, name)
    field = record.field(name)
    address = _field_address(e, record, llvm, name)
    if isinstance(kind, Buffer):
        return arrays.make_array(e, kind, address, [I64(size) for size in field.dtype.shape]).llvm
    return arrays.read_element(e, kind, address, field.alignment).llvm


@lower_setattr_generic(Reference)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    e = Emitter(context, builder)
    record, kind = signature.args
    if isinstance(kind, Buffer):
        raise TypingError(f"the field {name} is an array: assign its elements")
    address = _field_address(e, record, args[0], name)
    arrays.write_element(e, kind, address, record.field(name).alignment, Value(e, kind, args[1]))

"""The types that kernels have beside Numba's scalars and tuples.

Arrays are not Numba's: these have no strides, owner or negative indices, which makes for less code in inner loops, and
every access goes through `lowering`, where bounds checks and a warp's fences are added.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.errors import TypingError
from numba.extending import lower_cast, models, register_model

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()
VOID = ir.VoidType()


class Vector(types.Type):
    """The `width` lanes that one thread holds: all of them on a CPU.

    With a `field`, each lane is carried in that many bits from one operation to the next: see `gpu_narrow`.
    """

    def __init__(self, dtype: Any, width: int, field: int = 0) -> None:
        self.dtype = dtype
        self.width = width
        self.field = field
        super().__init__(f"vector({dtype} x {width})")

    @property
    def key(self) -> Any:
        return self.dtype, self.width, self.field


class Buffer(types.Type):
    """A C-contiguous array: its address, a multiple of `alignment` bytes, and its shape.

    With `aligned_rows`, a row of `count()` elements starts where a GPU can load it in whole words. With a `stride`, it
    is a column of records, whose elements lie that many bytes apart.
    """

    def __init__(
        self, dtype: Any, dimensions: int, alignment: int | None = None, aligned_rows: bool = True, stride: int = 0
    ) -> None:
        self.dtype = dtype
        self.dimensions = dimensions
        self.alignment = alignment or alignment_of(dtype)
        self.aligned_rows = aligned_rows
        self.stride = stride
        unaligned = ", unaligned" if self.alignment < alignment_of(dtype) else ""
        super().__init__(f"{'column' if stride else 'array'}({dtype}, {dimensions}-D{unaligned})")

    @property
    def key(self) -> Any:
        return self.dtype, self.dimensions, self.alignment, self.aligned_rows, self.stride

    def with_dimensions(self, dimensions: int) -> "Buffer":
        return Buffer(self.dtype, dimensions, self.alignment, self.aligned_rows, self.stride)

    def unify(self, context: Any, other: Any) -> "Buffer | None":
        """A variable that may hold either array promises only the alignment that both have."""
        if not isinstance(other, Buffer):
            return None
        if (self.dtype, self.dimensions, self.stride) != (other.dtype, other.dimensions, other.stride):
            return None
        alignment = min(self.alignment, other.alignment)
        return Buffer(self.dtype, self.dimensions, alignment, self.aligned_rows and other.aligned_rows, self.stride)


class Field(NamedTuple):
    """Where a field lies in its record, in bytes."""

    dtype: np.dtype[Any]
    offset: int
    alignment: int


class Reference(types.Type):
    """The address of one record, a multiple of `alignment` bytes. It is also the element type of an array of them."""

    def __init__(self, layout: np.dtype[Any], alignment: int) -> None:
        self.layout = layout
        self.alignment = alignment
        super().__init__(f"record({', '.join(layout.names or ())})")

    @property
    def key(self) -> Any:
        return self.layout, self.alignment

    def field(self, name: str) -> Field:
        fields: Any = self.layout.fields
        if name not in fields:
            raise TypingError(f"{self} has no field {name}")
        dtype, offset = fields[name]
        return Field(dtype, offset, math.gcd(self.alignment, offset, dtype.alignment))


class Registers(types.Type):
    """Vectors that are private to each thread, in an array of fixed shape."""

    def __init__(self, vector: Vector, shape: tuple[int, ...]) -> None:
        self.vector = vector
        self.dtype = vector.dtype
        self.shape = shape
        super().__init__(f"registers({vector}, {shape})")

    @property
    def key(self) -> Any:
        return self.vector, self.shape


def element_type(dtype: np.dtype[Any], alignment: int | None = None) -> Any:
    """The Numba type of an array's elements."""
    return Reference(dtype, alignment or dtype.alignment) if dtype.names else from_dtype(dtype)


def alignment_of(dtype: Any) -> int:
    return dtype.layout.alignment if isinstance(dtype, Reference) else size_of(dtype)


def size_of(dtype: Any) -> int:
    if isinstance(dtype, Reference):
        return dtype.layout.itemsize
    return 1 if isinstance(dtype, types.Boolean) else dtype.bitwidth // 8


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = ir.IntType(vector.field) if vector.field else manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


@register_model(Buffer)
class _BufferModel(models.PrimitiveModel):
    def __init__(self, manager: Any, buffer: Buffer) -> None:
        super().__init__(manager, buffer, ir.LiteralStructType([POINTER, ir.ArrayType(I64, buffer.dimensions)]))


@lower_cast(Buffer, Buffer)
def _to_unified_buffer(context: Any, builder: Any, source: Buffer, unified: Buffer, array: Any) -> Any:
    return array


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, ir.LiteralStructType([POINTER]))


@register_model(Registers)
class _RegistersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, registers: Registers) -> None:
        super().__init__(manager, registers, I8.as_pointer())

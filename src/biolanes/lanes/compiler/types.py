"""The types that kernels have beside Numba's scalars and tuples.

Arrays are not Numba's: these have no strides, owner or negative indices, which makes for less code in inner loops, and
every access goes through `access.py`, where bounds checks and a warp's fences are added.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()
VOID = ir.VoidType()


class Vector(types.Type):
    """The `width` lanes that one thread holds: all of them on a CPU.

    With a `field`, each lane is carried in that many bits from one operation to the next: see `packed`.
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
    """A C-contiguous array: its address, a multiple of `alignment` bytes, and its shape."""

    def __init__(self, dtype: Any, dimensions: int, alignment: int | None = None) -> None:
        self.dtype = dtype
        self.dimensions = dimensions
        self.alignment = alignment or size_of(dtype)
        super().__init__(f"array({dtype}, {dimensions}-D{', unaligned' * (self.alignment != size_of(dtype))})")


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


def size_of(dtype: Any) -> int:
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


@register_model(Registers)
class _RegistersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, registers: Registers) -> None:
        super().__init__(manager, registers, I8.as_pointer())

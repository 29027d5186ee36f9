"""Arrays in a GPU's memory, as kernels see them, and the marks that spare a host array its copy."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

T = TypeVar("T")


class Output(np.ndarray):
    """A view that `output` has marked."""


def output(array: NDArray[Any]) -> NDArray[Any]:
    """Marks a kernel's argument whose contents don't matter, so that a GPU needs no copy of them.

    The elements that a launch leaves unwritten may then hold anything.
    """
    return array.view(Output)


def frozen(value: T) -> T:
    """Makes an array, or those of a tuple, read-only down to their memory. A GPU keeps such arrays between steps."""
    for part in value if isinstance(value, tuple) else ():
        frozen(part)
    array: Any = value
    while isinstance(array, np.ndarray):
        array.flags.writeable = False
        array = array.base
    return value


def plain(array: NDArray[Any]) -> NDArray[Any]:
    """CuPy has no structured types, so records travel as bytes."""
    return array.reshape(-1).view(np.uint8) if array.dtype.names else array


class _Flags(NamedTuple):
    c_contiguous: bool
    writeable: bool = True


def _dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class DeviceArray:
    """A view of the memory of `base`, a CuPy array. It has NumPy's views, and records, but no arithmetic.

    CuPy's own operations compile kernels with NVRTC, which a machine with only a driver lacks.
    """

    __slots__ = ("base", "dtype", "offset", "shape", "strides")

    def __init__(
        self,
        base: Any,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        strides: tuple[int, ...] | None = None,
        offset: int = 0,
    ) -> None:
        self.base = base
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.strides = _dense_strides(self.shape, self.itemsize) if strides is None else strides
        self.offset = offset  # in bytes, from the first element of `base`

    @classmethod
    def of(cls, array: Any) -> DeviceArray:
        """All of a CuPy array."""
        if isinstance(array, cls):
            return array
        return cls(array, array.shape, array.dtype, None if array.flags.c_contiguous else tuple(array.strides))

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} of {self.dtype}>"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this array is in a GPU's memory: use a kernel, or get, assign or copy_of from flow.arrays")

    __array__ = __setitem__ = __bool__ = __float__ = __int__ = _refuse
    __eq__ = __lt__ = __gt__ = __le__ = __ge__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse
    __hash__ = object.__hash__

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.base.__dlpack_device__()

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def address(self) -> int:
        return int(self.base.data.ptr) + self.offset

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> _Flags:
        axes = zip(self.shape, self.strides, _dense_strides(self.shape, self.itemsize), strict=True)
        return _Flags(not self.size or all(size == 1 or stride == dense for size, stride, dense in axes))

    @property
    def is_whole(self) -> bool:
        """Whether it has the bytes of `base`, in their order."""
        dense = self.flags.c_contiguous and self.base.flags.c_contiguous
        return dense and not self.offset and self.nbytes == self.base.nbytes

    def narrowed(self) -> DeviceArray:
        """The same view. If it is a run of a flat base, it is now the whole of a slice of that."""
        first, rest = divmod(self.offset, self.base.itemsize)
        count, more = divmod(self.nbytes, self.base.itemsize)
        if rest or more or self.base.ndim != 1 or not (self.flags.c_contiguous and self.base.flags.c_contiguous):
            return self
        return DeviceArray(self.base[first : first + count], self.shape, self.dtype)

    def _outline(self) -> NDArray[np.bool_]:
        """A NumPy array of this shape with no memory to speak of, which applies NumPy's rules to shapes."""
        return np.broadcast_to(np.False_, self.shape)

    def reshape(self, *shape: Any) -> DeviceArray:
        if not self.flags.c_contiguous:
            raise ValueError("only a C-contiguous array on a GPU can be reshaped")
        return DeviceArray(self.base, self._outline().reshape(*shape).shape, self.dtype, None, self.offset)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        itemsize = np.dtype(dtype).itemsize
        if itemsize == self.itemsize:
            return DeviceArray(self.base, self.shape, dtype, self.strides, self.offset)
        length, rest = divmod(self.shape[-1] * self.itemsize, itemsize)
        if rest or (self.shape[-1] > 1 and self.strides[-1] != self.itemsize):
            raise ValueError(f"the last axis of {self} is no run of {np.dtype(dtype)}")
        return DeviceArray(self.base, (*self.shape[:-1], length), dtype, (*self.strides[:-1], itemsize), self.offset)

    def transpose(self, *axes: Any) -> DeviceArray:
        self._outline().transpose(*axes)  # checks them
        order = np.ravel(axes).tolist() if axes else range(self.ndim)[::-1]
        shape = tuple(self.shape[axis] for axis in order)
        return DeviceArray(self.base, shape, self.dtype, tuple(self.strides[axis] for axis in order), self.offset)

    def swapaxes(self, first: int, second: int) -> DeviceArray:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    @property
    def T(self) -> DeviceArray:
        return self.transpose()

    @property
    def real(self) -> DeviceArray:
        return self._part(0) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> DeviceArray:
        return self._part(1)

    def _part(self, number: int) -> DeviceArray:
        if self.dtype.kind != "c":
            raise TypeError(f"{self} is not complex")
        part = np.empty(0, self.dtype).real.dtype
        return DeviceArray(self.base, self.shape, part, self.strides, self.offset + number * part.itemsize)

    def broadcast_to(self, shape: tuple[int, ...]) -> DeviceArray:
        np.broadcast_to(self._outline(), shape)  # checks it
        kept = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return DeviceArray(self.base, shape, self.dtype, (0,) * (len(shape) - self.ndim) + tuple(kept), self.offset)

    def __getitem__(self, index: Any) -> DeviceArray:
        """NumPy's basic indexing."""
        parts = list(index) if isinstance(index, tuple) else [index]
        named = sum(part is not None and part is not ... for part in parts)
        if named > self.ndim:
            raise IndexError(f"too many indices for {self}")
        gap = next((place for place, part in enumerate(parts) if part is ...), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (self.ndim - named)
        axes = zip(self.shape, self.strides, strict=True)
        shape = []
        strides = []
        offset = self.offset
        for part in parts:
            size, stride = (1, 0) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                chosen = range(size)[part or slice(None)]
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
                offset += stride * chosen.start if chosen else 0
            else:
                offset += stride * range(size)[operator.index(part)]
        return DeviceArray(self.base, tuple(shape), self.dtype, tuple(strides), offset)

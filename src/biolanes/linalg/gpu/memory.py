"""The operations on whole arrays that the routines need, for NumPy's arrays and for those on a GPU alike.

Inside `linalg`, an array on a GPU is a `lanes.DeviceArray`. It has NumPy's views, but no arithmetic.
"""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.lanes import DeviceArray
from biolanes.linalg.gpu.kernels import scaling

T = TypeVar("T")

_MOST_MOVED_ALONE = 64
"""Up to so many matrices of a stack cross the bus one by one. For more, the whole stack does."""


def on_gpu(name: Any, function: Callable[..., T], *arguments: Any) -> T:
    """Calls the function with its kernels on the named GPU, in the caller's stream. Its results stay there."""

    def call() -> T:
        if flow.current_device() is None:
            raise MemoryError(f"{name} has too little free memory for this call")
        return function(*arguments)

    with flow.Runtime(device=name):
        return flow.offload(call, download=False)


def as_array(a: Any) -> Any:
    return a if type(a) is DeviceArray else np.asarray(a)


def to_host(a: Any) -> Any:
    return arrays.get(a) if type(a) is DeviceArray else a


def copied(a: Any, dtype: Any = None) -> Any:
    """A C-contiguous copy on the same side."""
    if type(a) is DeviceArray:
        return on_gpu(arrays.device_of(a), arrays.copy_of, a, dtype)
    return np.array(a, dtype, order="C")


def converted(a: Any, dtype: Any) -> Any:
    """`a` in another type. It is copied only if it must be."""
    if a.dtype == dtype:
        return a
    return copied(a, dtype) if type(a) is DeviceArray else a.astype(dtype)


def conjugated(a: Any) -> Any:
    if a.dtype.kind != "c":
        return a
    if type(a) is not DeviceArray:
        return a.conj()
    copy = copied(a)
    _scale_reals(copy, np.tile([1, -1], a.shape[-1]))
    return copy


def scale_columns(a: Any, factors: NDArray[Any]) -> None:
    """`a *= factors[..., None, :]`, for a C-contiguous stack and real factors."""
    if type(a) is DeviceArray:
        _scale_reals(a, factors.repeat(2 if a.dtype.kind == "c" else 1, axis=-1))
    else:
        a *= factors[..., None, :]


def _scale_reals(a: Any, factors: NDArray[Any]) -> None:
    if a.size:
        reals = a.reshape(-1, *a.shape[-2:]).view(a.real.dtype)
        rows = np.ascontiguousarray(factors, reals.dtype).reshape(-1, reals.shape[-1])
        on_gpu(arrays.device_of(a), scaling.scale_columns, len(reals), reals, rows)


def broadcast(a: Any, shape: tuple[int, ...]) -> Any:
    return a.broadcast_to(shape) if type(a) is DeviceArray else np.broadcast_to(a, shape)


def flattened(a: Any, size: int) -> Any:
    """A stack of `size` matrices with one leading axis. It is copied only if no single stride leads through them."""
    shape = (size, *a.shape[-2:])
    if type(a) is not DeviceArray:
        return a.reshape(shape)
    axes = [(length, stride) for length, stride in zip(a.shape[:-2], a.strides[:-2], strict=True) if length > 1]
    if any(outer != length * inner for (_, outer), (length, inner) in itertools.pairwise(axes)):
        return copied(a).reshape(shape)
    return DeviceArray(a.base, shape, a.dtype, (axes[-1][1] if axes else 0, *a.strides[-2:]), a.offset)


def span(a: Any, length: int) -> Any:
    """So many consecutive elements of the memory, from the first of `a` on."""
    if type(a) is DeviceArray:
        return DeviceArray(a.base, (length,), a.dtype, None, a.offset)
    return np.lib.stride_tricks.as_strided(a, (length,), (a.itemsize,), writeable=False)


def taken(a: Any, mask: NDArray[np.bool_]) -> NDArray[Any]:
    """`a[mask]`, as NumPy's. The mask is over the leading axes."""
    if type(a) is not DeviceArray or np.count_nonzero(mask) > _MOST_MOVED_ALONE:
        return to_host(a)[mask]
    return np.array([to_host(a[tuple(at)]) for at in np.argwhere(mask)])


def store(a: Any, mask: NDArray[np.bool_], values: Any) -> None:
    """`a[mask] = values`."""
    if type(a) is not DeviceArray:
        a[mask] = values
    elif np.count_nonzero(mask) > _MOST_MOVED_ALONE:
        whole = to_host(a)
        whole[mask] = values
        arrays.assign(a, whole)
    else:
        for place, at in enumerate(np.argwhere(mask)):
            arrays.assign(a[tuple(at)], values[place] if np.ndim(values) else values)


def has_infinities(a: Any) -> NDArray[np.bool_]:
    """Which matrices of a C-contiguous stack have an entry that is not finite."""
    if type(a) is DeviceArray:
        extremes = on_gpu(arrays.device_of(a), arrays.extremes, a.reshape(-1).view(a.real.dtype))
        if np.isfinite(extremes).all():
            return np.zeros(a.shape[:-2], bool)
    return np.asarray(~np.isfinite(to_host(a)).all(axis=(-2, -1)))

"""Whole arrays, on the side where the calling thread's kernels run, so that one solver serves the CPU and a GPU.

On the CPU they are NumPy's, and are filled, copied and reduced on all of the runtime's threads: on one, the first write
to a new volume takes as long as a solver's whole step does on thirty. On a GPU they are `lanes.DeviceArray`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from biolanes import lanes
from biolanes.flow.launches import by_rows
from biolanes.flow.tasks import HERE

Shape = int | tuple[int, ...]

_DLPACK_GPU = (2, 13)  # DLPack's device types for CUDA's ordinary and managed memory


def empty(shape: Shape, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A new array, which starts on a cache line."""
    if (gpu := _gpu()) is None:
        return lanes.empty(shape, dtype)
    return _memory().empty(gpu, shape if isinstance(shape, tuple) else (int(shape),), dtype)


def full(shape: Shape, value: Any, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A new array of one value."""
    array = empty(shape, dtype)
    assign(array.reshape(-1), value)
    return array


def zeros(shape: Shape, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A new array of zeros."""
    return full(shape, 0, dtype)


def put(array: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """The array where the kernels run, C-contiguous and of `dtype`. It is copied only if it must be."""
    array = _viewed(array)
    in_place = isinstance(array, np.ndarray) == (_gpu() is None)
    if in_place and array.flags.c_contiguous and (dtype is None or array.dtype == dtype):
        return array
    return copy_of(array, dtype)


def copy_of(array: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A new C-contiguous copy where the kernels run."""
    array = _viewed(array)
    dtype = array.dtype if dtype is None else np.dtype(dtype)
    if (gpu := _gpu()) is not None and isinstance(array, np.ndarray):
        return _uploaded(gpu, array, dtype)
    copy = empty(array.shape, dtype)
    assign(copy, array)
    return copy


def get(array: Any) -> NDArray[Any]:
    """The array as NumPy's. It is copied only if it is on a GPU."""
    array = _viewed(array)
    return array if isinstance(array, np.ndarray) else _home_of(array).download(array)


def assign(destination: Any, source: Any) -> None:
    """`destination[...] = source`, from either side to either side."""
    destination = _viewed(destination)
    if not isinstance(destination, np.ndarray):
        gpu = _home_of(destination)
        source = _viewed(source)
        with gpu.visit():
            there = _uploaded(gpu, source, destination.dtype) if isinstance(source, np.ndarray) else source
            _memory().assign(gpu, destination, there)
    elif np.isscalar(source) and destination.ndim:
        by_rows(np.ndarray.fill, destination, source)
    elif not destination.ndim or np.may_share_memory(destination, source := get(source)):
        np.copyto(destination, get(source), "unsafe")
    else:
        by_rows(np.copyto, destination, source, "unsafe")


def total(array: Any) -> float:
    """The sum of real values, in float64."""
    if _is_for_gpu(array):
        return _memory().total(_gpu(), put(array).reshape(-1))
    return sum(by_rows(_sum, np.atleast_1d(get(array))))


def dot(first: Any, second: Any) -> float:
    """The sum of the products of two real arrays of one shape and type, in float64."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        raise ValueError("a dot product needs two arrays of one shape and type")
    if _is_for_gpu(first) or _is_for_gpu(second):
        return _memory().total(_gpu(), put(first).reshape(-1), put(second).reshape(-1))
    return sum(by_rows(_sum_of_products, get(first).reshape(-1), get(second).reshape(-1), passes=2))


def extremes(array: Any) -> tuple[float, float]:
    """The least and the greatest value. Both are NaN if any value is."""
    if _is_for_gpu(array):
        return _memory().extremes(_gpu(), put(array).reshape(-1))
    found = np.array(by_rows(_bounds, np.atleast_1d(get(array))))
    return float(found.min()), float(found.max())


def flatnonzero(flags: Any) -> NDArray[np.int64]:
    """Like NumPy's, for booleans or bytes. Only the places come back from a GPU."""
    if not _is_for_gpu(flags):
        return np.flatnonzero(get(flags))
    if flags.itemsize != 1:
        raise TypeError(f"flags must be booleans or bytes, not {flags.dtype}")
    return _memory().flatnonzero(_gpu(), put(flags).reshape(-1), flags.size // 8)


def device_of(*values: Any) -> str | None:
    """The name, such as "cuda:0", of the GPU that holds any of the values; None if all are in the CPU's memory."""
    for value in values:
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack_device__"):
            kind, number = value.__dlpack_device__()
            if kind in _DLPACK_GPU:
                return f"cuda:{number}"
    return None


def export(array: Any) -> Any:
    """The array as CuPy's on a GPU, and as NumPy's on the CPU. Both support DLPack. A whole array is not copied."""
    view: Any = put(array)
    if isinstance(view, np.ndarray):
        return view
    if not (view.is_whole and (view.shape, view.dtype) == (view.base.shape, view.base.dtype)):
        view = copy_of(view)
    return view.base


def _sum(slab: NDArray[Any]) -> float:
    return float(np.add.reduce(slab, None, np.float64))


def _sum_of_products(first: NDArray[Any], second: NDArray[Any]) -> float:
    return float(np.einsum("i,i", first, second, dtype=np.float64))


def _bounds(slab: NDArray[Any]) -> tuple[Any, Any]:
    return np.minimum.reduce(slab, None), np.maximum.reduce(slab, None)


def _is_for_gpu(array: Any) -> bool:
    """Whether a GPU should reduce the array. A thread that is not on one downloads it instead."""
    return not isinstance(array, np.ndarray) and _gpu() is not None


def _gpu() -> Any:
    """The calling thread's device, if its kernels need their arrays in a GPU's memory."""
    device = HERE.executor.device
    return device if device is not None and lanes.current_target().threads > 1 else None


def _memory() -> Any:
    """The GPU's side of this module, which a run on the CPU never imports."""
    from biolanes.flow.device import memory

    return memory


def _viewed(array: Any) -> Any:
    """Any library's array, as NumPy's or as a `DeviceArray`."""
    if isinstance(array, np.ndarray | lanes.DeviceArray):
        return array
    if device_of(array) is None:
        return np.asarray(array)
    from biolanes.lanes.cuda import view_of

    return view_of(array)


def _home_of(array: lanes.DeviceArray) -> Any:
    from biolanes.flow.device.attach import named

    gpu = _gpu()
    return gpu if gpu is not None and gpu.holds(array) else named(str(device_of(array)))


def _uploaded(gpu: Any, array: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """Integers that are to be wider floats cross the bus as they are, and are converted on the GPU."""
    widens = array.dtype.kind in "biu" and array.dtype.isnative and dtype.kind == "f" and dtype.itemsize >= 4
    if widens and array.itemsize < dtype.itemsize:
        return _memory().copy_of(gpu, _uploaded(gpu, array, array.dtype), dtype)
    return lanes.DeviceArray.of(gpu.upload(np.asarray(array, dtype.newbyteorder("="), order="C")))

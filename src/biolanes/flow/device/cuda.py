"""NVIDIA GPUs, through CuPy."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes
from biolanes.errors import InputError
from biolanes.flow.device import Device, copy_in, memory
from biolanes.lanes import DeviceArray, ledger
from biolanes.lanes.cuda import Transfers, transferring
from biolanes.lanes.device_array import plain

ALLOCATION_FAILED = 2
"""The status cudaErrorMemoryAllocation of the runtime, and CUDA_ERROR_OUT_OF_MEMORY of the driver."""

LEAST_WARPS_PER_MULTIPROCESSOR = 16
"""Each of its four schedulers needs about four warps to have one ready while the others wait."""

_LIBRARY = re.compile(r"nvrtc|cublas|cusolver|cusparse|cufft|nvjitlink|CUDA headers", re.IGNORECASE)
_NOT_FOUND = re.compile(r"cannot open|fail(ed|ure) (to load|to find|finding)|not found", re.IGNORECASE)


class CudaDevice(Device):
    """GPU number `index`. Nothing is imported or initialised until it is started."""

    startup_seconds = 1.0
    expected_speed = 10.0

    def __init__(self, index: int = 0) -> None:
        self.index = index
        self.name = f"cuda:{index}"
        self._cupy: Any = None
        self._idle_streams: list[Any] = []  # CuPy pools memory by stream, so a new one would start with none

    def start(self) -> None:
        if self._cupy is not None:
            return
        cupy, count = _find_gpus(self.name)
        if self.index >= count:
            raise InputError(f"there is no device {self.name}: the last GPU is cuda:{count - 1}")
        try:
            gpu = cupy.cuda.Device(self.index)
            capability = int(gpu.compute_capability)
            free_bytes, _ = gpu.mem_info
            multiprocessors = gpu.attributes["MultiProcessorCount"]
        except RuntimeError as error:  # it may be full, or reserved for another process
            raise InputError(f"{self.name} can't be used: {_first_line(error)}") from error
        self._target = lanes.cuda_target(capability)
        self.resident_bytes = free_bytes // 2
        self.least_items = multiprocessors * LEAST_WARPS_PER_MULTIPROCESSOR
        self.startup_seconds = 0.0
        self._cupy = cupy

    @contextmanager
    def stream(self) -> Iterator[None]:
        with self.visit():
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = self._cupy.cuda.Stream(non_blocking=True)
            with stream:
                yield
            self._idle_streams.append(stream)

    @contextmanager
    def visit(self) -> Iterator[None]:
        # The caller's own stream orders the work after whatever made the caller's CuPy arrays.
        with self._cupy.cuda.Device(self.index), lanes.use(self._target), transferring(_PinnedTransfers(self)):
            yield

    def synchronize(self) -> None:
        # Waiting on the stream itself would spin, on a core that a worker needs.
        event = self._cupy.cuda.Event(block=True, disable_timing=True)
        event.record(self._cupy.cuda.get_current_stream())
        event.synchronize()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        if dtype.names:
            return DeviceArray(self._cupy.empty((math.prod(shape) * dtype.itemsize,), np.uint8), shape, dtype)
        return self._cupy.empty(shape, dtype)

    def holds(self, value: object) -> bool:
        array: Any = value.base if isinstance(value, DeviceArray) else value
        return isinstance(array, self._cupy.ndarray) and array.device.id == self.index

    def upload(self, array: NDArray[Any]) -> Any:
        # CuPy stages it in pinned memory, and copies on the current stream. For no axes it would need NVRTC.
        copy = self._cupy.asarray(plain(np.atleast_1d(np.asarray(array))))
        ledger.note_copy(up=array.nbytes)
        return DeviceArray(copy, array.shape, array.dtype) if array.dtype.names or not array.ndim else copy

    def download(self, array: Any) -> NDArray[Any]:
        view = DeviceArray.of(array).narrowed()
        if not view.is_whole:
            with self.visit():
                view = memory.copy_of(self, view)
        out = lanes.empty(view.shape, view.dtype)
        self.download_into(out.reshape(-1).view(view.base.dtype).reshape(view.base.shape), view.base)
        return out

    def download_into(self, out: NDArray[Any], array: Any) -> NDArray[Any]:
        """Copy out through pinned memory, which lets the copy overlap other streams but is too scarce to keep."""
        import cupyx

        if out.size:
            ledger.note_copy(down=out.nbytes)
            with self._cupy.cuda.Device(self.index):
                staged = cupyx.empty_pinned(array.shape, array.dtype)
                array.get(out=staged, blocking=False)
                self.synchronize()
            out[...] = staged
        return out

    def is_out_of_memory(self, error: BaseException) -> bool:
        of_cuda = isinstance(error, self._cupy.cuda.runtime.CUDARuntimeError | self._cupy.cuda.driver.CUDADriverError)
        return isinstance(error, MemoryError) or (of_cuda and getattr(error, "status", None) == ALLOCATION_FAILED)

    def missing_library(self, error: BaseException) -> str | None:
        text = str(error)
        is_missing = isinstance(error, ImportError | OSError | RuntimeError) and _NOT_FOUND.search(text)
        return _first_line(error) if is_missing and _LIBRARY.search(text) else None

    def free_bytes(self) -> float:
        return self._cupy.cuda.Device(self.index).mem_info[0]

    def release_memory(self) -> None:
        with self._cupy.cuda.Device(self.index):
            self._cupy.get_default_memory_pool().free_all_blocks()


class _PinnedTransfers(Transfers):
    """Copies the NumPy arguments of a step's kernels to the GPU and back."""

    def __init__(self, device: CudaDevice) -> None:
        self.device = device

    def copy_in(self, array: NDArray[Any], written: bool) -> Any:
        return self.device.upload(array) if written else copy_in(array)

    def copy_out(self, copy: Any, array: NDArray[Any]) -> None:
        self.device.download_into(array, copy)


def describe_gpus() -> list[dict[str, Any]]:
    """Each GPU's name, model, compute capability and memory. Raises `InputError` with the reason if there is none."""
    cupy, count = _find_gpus("CUDA")
    gpus = []
    for index in range(count):
        facts = cupy.cuda.runtime.getDeviceProperties(index)
        gpus.append(
            {
                "name": f"cuda:{index}",
                "model": facts["name"].decode(),
                "compute_capability": f"{facts['major']}.{facts['minor']}",
                "memory_bytes": facts["totalGlobalMem"],
            }
        )
    return gpus


def gpu_count() -> int:
    return _find_gpus("cuda")[1]


def _find_gpus(wanted: str) -> tuple[Any, int]:
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            from biolanes.extras import advice

            raise InputError(f"{wanted} needs {advice(error)}") from None
        raise InputError(f"{wanted} needs CuPy, which can't be loaded: {_first_line(error)}") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise InputError(f"CUDA finds no GPU: {_first_line(error)}") from error
    if not count:
        raise InputError("CUDA finds no GPU")
    return cupy, count


def _first_line(error: BaseException) -> str:
    """CuPy frames its import errors with rules of equals signs."""
    return next((line.strip() for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)

"""The part of CuPy that biolanes calls, with CuPy's signatures. Kernels run on the emulated warp.

The device has memory of its own. Copies out that don't block land only when their stream is waited for, as on a GPU.
"""

import functools
import re
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from biolanes import lanes
from biolanes.lanes import cuda
from biolanes.lanes.memory import address_of
from tests.lanes.emulator import Emulator, device_memory

DLPACK_CUDA = 2


def real_cupy():
    """CuPy itself. Skips the test if there is no GPU."""
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return cupy


def pretend_cupy(monkeypatch, **facts):
    """Puts a `FakeCuPy` in CuPy's place for one test."""
    fake = FakeCuPy(monkeypatch, **facts)
    monkeypatch.setitem(sys.modules, "cupy", fake)
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=fake.empty_pinned))
    # Neither CuPy may be given what the other has loaded.
    monkeypatch.setattr(cuda, "_load", functools.cache(cuda._load.__wrapped__))
    return fake


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__({2: "cudaErrorMemoryAllocation", 100: "cudaErrorNoDevice: no CUDA-capable device"}[status])
        self.status = status


class Pinned(np.ndarray):
    """Host memory that a copy may land in later."""


class Array:
    """Like CuPy's, it is no NumPy array and can't be made into one."""

    def __init__(self, cupy, memory, base=None):
        self.cupy = cupy
        self.memory = memory
        self.base = base
        self.device = base.device if base is not None else SimpleNamespace(id=cupy.current)
        self.data = SimpleNamespace(ptr=address_of(memory) if memory.size else 0)
        for name in ("dtype", "shape", "strides", "ndim", "itemsize", "size", "nbytes", "flags"):
            setattr(self, name, getattr(memory, name))

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, at):
        return Array(self.cupy, self.memory[at], self)

    @property
    def T(self):
        return Array(self.cupy, self.memory.T, self)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.id

    def get(self, stream=None, order="C", out=None, blocking=True):
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (out.dtype, out.shape) == (self.dtype, self.shape)
        self.cupy.copied_out.append(self.shape)
        self.cupy.log.append(("out", self.nbytes, self.cupy.here.stream))
        if blocking:
            out[...] = self.memory
        else:
            assert isinstance(out, Pinned) and self.cupy.current == self.device.id
            self.cupy.here.stream.pending.append((out, self.memory.copy()))
        return out


class Tensor:
    """Another library's array on the device."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__


class Setting:
    """A device or a stream, which is the calling thread's while it is entered."""

    def __init__(self, here, kind, **facts):
        vars(self).update(facts, here=here, kind=kind)

    def __enter__(self):
        self.before = getattr(self.here, self.kind)
        setattr(self.here, self.kind, self.id if self.kind == "device" else self)
        return self

    def __exit__(self, *_):
        setattr(self.here, self.kind, self.before)


class Event:
    def __init__(self, block=False, disable_timing=False):
        assert block

    def record(self, stream=None):
        self.stream = stream

    def synchronize(self):
        while self.stream.pending:
            np.copyto(*self.stream.pending.pop(0))


class Here(threading.local):
    def __init__(self):
        self.device = 0
        self.stream = Setting(self, "stream", non_blocking=False, pending=[])


class FakeCuPy:
    """`log` lists the copies, each with its stream. Setting `free_bytes` shrinks the device."""

    ndarray = Array

    def __init__(
        self, monkeypatch, gpus=1, capability="90", free_bytes=1 << 30, total_bytes=1 << 30, multiprocessors=2
    ):
        self.gpus = gpus
        self.capability = capability
        self.free_bytes = free_bytes
        self.total_bytes = total_bytes
        self.multiprocessors = multiprocessors
        self.here = Here()
        self.launches = []
        self.copied_in = []
        self.copied_out = []
        self.log = []
        self.cuda = SimpleNamespace(
            Device=self._device,
            Module=self._module,
            Stream=lambda non_blocking: Setting(self.here, "stream", non_blocking=non_blocking, pending=[]),
            Event=Event,
            get_current_stream=lambda: self.here.stream,
            runtime=SimpleNamespace(
                getDeviceCount=self._count, getDeviceProperties=self._properties, CUDARuntimeError=CUDARuntimeError
            ),
            driver=SimpleNamespace(CUDADriverError=type("CUDADriverError", (RuntimeError,), {})),
        )
        self._sources = {}
        self._accounting = threading.RLock()
        build = lanes.Kernel.build

        def remember(kernel, recipe):
            code = build(kernel, recipe)
            self._sources[code] = kernel, recipe
            return code

        monkeypatch.setattr(lanes.Kernel, "build", remember)

    @property
    def current(self):
        return self.here.device

    @current.setter
    def current(self, number):
        self.here.device = number

    def _count(self):
        if not self.gpus:
            raise CUDARuntimeError(100)
        return self.gpus

    def _properties(self, number):
        major, minor = divmod(int(self.capability), 10)
        return {"name": b"Fake GPU", "major": major, "minor": minor, "totalGlobalMem": self.total_bytes}

    def _device(self, device=None):
        return Setting(
            self.here,
            "device",
            id=self.current if device is None else device,
            compute_capability=self.capability,
            attributes={"MultiProcessorCount": self.multiprocessors},
            mem_info=(self.free_bytes, self.total_bytes),
        )

    def _module(self):
        loaded = []
        return SimpleNamespace(load=loaded.append, get_function=lambda name: self._function(*loaded, name))

    def _function(self, code, name):
        (declared,) = re.findall(rf"\.entry {name}\(([^)]*)\)", code.decode())
        sizes = [int(bits) // 8 for bits in re.findall(r"\.param \.[buf](\d+)", declared)]
        emulate = Emulator(descending=True).load(*self._sources[code]).launch
        device = self.current

        def launch(grid, block, args):
            assert (type(grid), type(block), device) == (tuple, tuple, self.current)
            assert block[0] == 32
            assert [arg.itemsize for arg in args] == sizes  # CuPy checks nothing, and copies each by its own size
            self.launches.append((grid, block))
            emulate(grid, block, np.frombuffer(b"".join(arg.tobytes() for arg in args), np.int64))

        return launch

    def _take(self, size):
        with self._accounting:
            if size > max(0, self.free_bytes):
                raise MemoryError(f"Out of memory allocating {size} bytes")
            self.free_bytes -= size

    def empty(self, shape, dtype=float):
        assert not np.dtype(dtype).names, "CuPy has no structured types"
        array = Array(self, device_memory(shape if isinstance(shape, tuple) else (shape,), dtype))
        self._take(array.nbytes)
        weakref.finalize(array, self._take, -array.nbytes)
        return array

    def empty_pinned(self, shape, dtype=float):
        return device_memory(shape, dtype).view(Pinned)

    def asarray(self, array):
        assert array.ndim, "CuPy would fill it with a kernel, which needs NVRTC"
        copy = self.empty(array.shape, array.dtype)
        copy.memory[...] = array
        self.copied_in.append(array.shape)
        self.log.append(("in", array.nbytes, self.here.stream))
        return copy

    def from_dlpack(self, tensor):
        return tensor.array

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: self.log.append(("free", 0, None)))

"""The part of CuPy that the launcher uses. Its device has memory of its own, and runs kernels on the emulated warp."""

import functools
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from biolanes import lanes
from biolanes.lanes import cuda
from biolanes.lanes.memory import address_of
from tests.lanes.emulator import Emulator

DLPACK_CUDA = 2


def real_cupy():
    """CuPy itself. Skips the test if there is no GPU."""
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    return cupy


def pretend_cupy(monkeypatch):
    """Puts a `FakeCuPy` in CuPy's place for one test."""
    monkeypatch.setitem(sys.modules, "cupy", fake := FakeCuPy(monkeypatch))
    # Neither CuPy may be given what the other has loaded.
    monkeypatch.setattr(cuda, "_load", functools.cache(cuda._load.__wrapped__))
    return fake


class Array:
    """Like CuPy's, it is no NumPy array and can't be made into one."""

    def __init__(self, cupy, memory):
        self.cupy = cupy
        self.memory = memory
        self.device = SimpleNamespace(id=cupy.current)
        self.dtype = memory.dtype
        self.shape = memory.shape
        self.ndim = memory.ndim
        self.itemsize = memory.itemsize
        self.flags = SimpleNamespace(c_contiguous=memory.flags.c_contiguous)
        self.data = SimpleNamespace(ptr=address_of(memory))

    def __getitem__(self, at):
        return Array(self.cupy, self.memory[at])

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.id

    def get(self, out=None):
        self.cupy.copied_out.append(self.shape)
        out = np.empty_like(self.memory) if out is None else out
        assert (out.dtype, out.shape) == (self.dtype, self.shape)
        out[...] = self.memory
        return out


class Tensor:
    """Another library's array on the device."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__


class FakeCuPy:
    ndarray = Array

    def __init__(self, monkeypatch):
        self.current = 0
        self.launches = []
        self.copied_in = []
        self.copied_out = []
        self.cuda = SimpleNamespace(Device=self._device, Module=self._module)
        self._sources = {}
        build = lanes.Kernel.build

        def remember(kernel, recipe):
            code = build(kernel, recipe)
            self._sources[code] = kernel, recipe
            return code

        monkeypatch.setattr(lanes.Kernel, "build", remember)

    def _device(self):
        facts = {"compute_capability": "90", "attributes": {"MultiProcessorCount": 2}, "mem_info": (1 << 23, 1 << 24)}
        return SimpleNamespace(id=self.current, **facts)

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

    def empty(self, shape, dtype):
        return Array(self, lanes.empty(shape, dtype))

    def asarray(self, array):
        self.copied_in.append(array.shape)
        copy = self.empty(array.shape, array.dtype)
        copy.memory[...] = array
        return copy

    def from_dlpack(self, tensor):
        return tensor.array

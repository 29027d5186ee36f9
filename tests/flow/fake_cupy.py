"""The part of CuPy that biolanes calls, with CuPy's signatures, on host memory.

Copies out are asynchronous, as on a GPU: they land only when their stream is waited for.
"""

import threading
from types import SimpleNamespace

import numpy as np

from biolanes import lanes


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__({2: "cudaErrorMemoryAllocation", 100: "cudaErrorNoDevice: no CUDA-capable device"}[status])
        self.status = status


def fake_cupy(gpus=1, capability="90", memory=1 << 30):
    """Returns the modules `cupy` and `cupyx`. `cupy.log` lists the copies, each with its stream."""
    log, pinned = [], []

    class Stream:
        def __init__(self, null=False, non_blocking=False):
            self.non_blocking, self.pending = non_blocking, []

        def __enter__(self):
            self.before, current.stream = current.stream, self

        def __exit__(self, *_):
            current.stream = self.before

    class Current(threading.local):
        def __init__(self):
            self.device, self.stream = 0, Stream(null=True)

    current = Current()

    class Device:
        compute_capability, mem_info = capability, (memory, memory)

        def __init__(self, device=None):
            self.id = current.device if device is None else device
            self.attributes = {"MultiProcessorCount": 1}

        def __enter__(self):
            self.before, current.device = current.device, self.id

        def __exit__(self, *_):
            current.device = self.before

    class Event:
        def __init__(self, block=False, disable_timing=False):
            assert block

        def record(self, stream=None):
            self.stream = stream

        def synchronize(self):
            while self.stream.pending:
                np.copyto(*self.stream.pending.pop(0))

    class Array:
        def __init__(self, shape, dtype=float):
            self.memory = memory_ = lanes.full(shape, 99, dtype)
            if memory_.nbytes > memory:
                raise MemoryError("Out of memory")
            self.device, self.data = Device(), SimpleNamespace(ptr=memory_.ctypes.data)
            for name in ("shape", "dtype", "ndim", "itemsize", "size", "nbytes", "flags"):
                setattr(self, name, getattr(memory_, name))

        def __dlpack__(self, **options):
            return self.memory.__dlpack__(**options)

        def __dlpack_device__(self):
            return 2, self.device.id

        def get(self, stream=None, order="C", out=None, blocking=True):
            assert any(out is each for each in pinned) and not blocking and current.device == self.device.id
            current.stream.pending.append((out, self.memory))
            log.append(("out", self.nbytes, current.stream))

    def asarray(a):
        array = Array(a.shape, a.dtype)
        array.memory[...] = a
        log.append(("in", a.nbytes, current.stream))
        return array

    def empty_pinned(shape, dtype=float):
        pinned.append(array := np.full(shape, 77, dtype))
        return array

    def count():
        if not gpus:
            raise CUDARuntimeError(100)
        return gpus

    facts = {"name": b"Fake GPU", "major": int(capability[:-1]), "minor": int(capability[-1]), "totalGlobalMem": memory}
    cuda = SimpleNamespace(
        Device=Device,
        Stream=Stream,
        Event=Event,
        get_current_stream=lambda: current.stream,
        runtime=SimpleNamespace(
            getDeviceCount=count, getDeviceProperties=lambda _: facts, CUDARuntimeError=CUDARuntimeError
        ),
        driver=SimpleNamespace(CUDADriverError=type("CUDADriverError", (RuntimeError,), {})),
    )
    pool = SimpleNamespace(free_all_blocks=lambda: log.append(("free", 0, None)))
    cupy = SimpleNamespace(
        cuda=cuda, ndarray=Array, empty=Array, asarray=asarray, get_default_memory_pool=lambda: pool, log=log
    )
    return cupy, SimpleNamespace(empty_pinned=empty_pinned)

"""Launches kernels on an NVIDIA GPU, through CuPy, on its current device and stream.

CuPy and DLPack arrays are used where they lie, and a launch with only those returns without waiting. NumPy arrays are
copied in for each run, unless they are marked as `output`, and those that the kernel writes are copied back whole.
`transferring` changes how.
"""

import contextlib
import ctypes
import functools
import math
import re
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.lanes import ledger
from biolanes.lanes.arguments import PackedArguments, array_places, word_format
from biolanes.lanes.device_array import DeviceArray, Output, plain
from biolanes.lanes.memory import address_of
from biolanes.lanes.recipe import Buildable, Recipe, Run
from biolanes.lanes.targets import Target, import_cupy

FIXED_PARAMETERS = ("first", "last", "slots", "work_bytes", "workspaces", "fault")
"""What every entry takes before the kernel's own words."""

_FAULT_BYTES = 256
_WARPS_PER_MULTIPROCESSOR = 256  # a few times what it can hold at once, so that uneven items even out
_WORKSPACE_SHARE = 16  # all warps' workspaces take at most this fraction of the memory, if one of them fits in it


class Transfers:
    """How NumPy arrays reach the device and come back. Both methods order their work on the current stream."""

    def copy_in(self, array: NDArray[Any], written: bool) -> Any:
        """A device array with the same bytes, aligned to 16. If it is not `written`, an earlier copy may serve."""
        ledger.note_copy(up=array.nbytes)
        return import_cupy().asarray(plain(array))

    def copy_out(self, copy: Any, array: NDArray[Any]) -> None:
        """Called after the launch, for each array that the kernel writes. The caller reads the array next."""
        ledger.note_copy(down=array.nbytes)
        copy.get(out=array)


class _Choice(threading.local):
    transfers: Transfers | None = None


_choice = _Choice()


@contextlib.contextmanager
def transferring(transfers: Transfers) -> Iterator[None]:
    """Moves the arrays of this thread's launches in another way: through pinned memory, say, or not at all."""
    before = _choice.transfers
    _choice.transfers = transfers
    try:
        yield
    finally:
        _choice.transfers = before


class Program(NamedTuple):
    """A kernel on a device."""

    launch: Callable[[tuple[int, ...], tuple[int, ...], tuple[Any, ...]], None]  # (grid, block, parameters)
    warps: int  # in a block
    written: frozenset[int]  # the parameters whose memory it may write

    @classmethod
    def of(cls, code: bytes, launch: Any) -> "Program":
        """Reads the line that the compiler puts first."""
        warps, *written = map(int, re.findall(rb"\d+", code[: code.index(b"\n")]))
        return cls(launch, warps, frozenset(written))


class Driver(Transfers):
    """All that a launch asks of the device. A target's `driver` takes the place of this one."""

    def device(self) -> int:
        """The number of the current device."""
        return int(import_cupy().cuda.Device().id)

    def size(self) -> tuple[int, int]:
        """Its multiprocessors, and its bytes of memory."""
        device = import_cupy().cuda.Device()
        return device.attributes["MultiProcessorCount"], device.mem_info[1]

    def load(self, kernel: Buildable, recipe: Recipe) -> Program:
        code = kernel.build(recipe)
        module = import_cupy().cuda.Module()
        module.load(code)
        return Program.of(code, module.get_function("entry"))

    def adopt(self, array: Any) -> DeviceArray:
        """A view of an array in the current device's memory."""
        view = view_of(array)
        if view.base.device.id != self.device():
            raise TypeError(f"an array is on GPU {view.base.device.id}, but the kernel runs on GPU {self.device()}")
        return view

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
        # CuPy's pool gives a freed block only to later work of the same stream, so it may be dropped at once.
        return import_cupy().empty(shape, dtype)

    def address(self, array: Any) -> int:
        return array.address if isinstance(array, DeviceArray) else int(array.data.ptr)


def view_of(array: Any) -> DeviceArray:
    """Any library's array in a GPU's memory, with no copy."""
    cupy = import_cupy()
    return DeviceArray.of(array if isinstance(array, DeviceArray | cupy.ndarray) else cupy.from_dlpack(array))


CUPY = Driver()


class _Loaded(NamedTuple):
    """One variant of a kernel, ready to run on one device."""

    program: Program
    layout: struct.Struct
    lanes: int
    most_warps: int
    most_work_bytes: int
    written: dict[int, str]  # the part of `array_places` that it may write


@functools.cache
def _load(kernel: Buildable, target: Target, variant: tuple[Any, ...], driver: Driver, device: int) -> _Loaded:
    recipe = kernel.recipe(target, dict(variant))
    multiprocessors, memory = driver.size()
    layout = struct.Struct("q" * len(FIXED_PARAMETERS) + word_format(recipe.parameters))
    most_warps = multiprocessors * _WARPS_PER_MULTIPROCESSOR
    program = driver.load(kernel, recipe)
    names = array_places(recipe.parameters)
    written = {place: name for place, name in names.items() if len(FIXED_PARAMETERS) + place in program.written}
    return _Loaded(program, layout, recipe.lanes, most_warps, memory // _WORKSPACE_SHARE, written)


class _Block(NamedTuple):
    """Host memory that is copied in one piece."""

    array: NDArray[Any]
    written: bool
    offsets: dict[int, int]  # a parameter that points into it -> bytes from its start

    def on_device(self, driver: Driver, transfers: Transfers) -> Any:
        if self.written and isinstance(self.array, Output):
            return driver.allocate(self.array.shape, self.array.dtype)
        return transfers.copy_in(self.array, self.written)


def _blocks(arrays: dict[int, NDArray[Any]], written: frozenset[int]) -> Iterator[_Block]:
    """Groups the arrays. Those that overlap, where one of them is written, must overlap on the device too."""
    groups: list[list[int]] = []
    ends: list[int] = []
    for place in sorted(arrays, key=lambda place: address_of(arrays[place])):
        start = address_of(arrays[place])
        if not ends or start >= ends[-1]:
            groups.append([])
            ends.append(start)
        groups[-1].append(place)
        ends[-1] = max(ends[-1], start + arrays[place].nbytes)
    for group, end in zip(groups, ends, strict=True):
        writes = any(place in written and arrays[place].flags.writeable for place in group)
        if len(group) == 1 or not writes:
            yield from (
                _Block(plain(arrays[place]) if writes else arrays[place], writes, {place: 0}) for place in group
            )
        else:
            start = address_of(arrays[group[0]])
            whole = np.ctypeslib.as_array((ctypes.c_uint8 * (end - start)).from_address(start))
            yield _Block(whole, True, {place: address_of(arrays[place]) - start for place in group})


class _Binding:
    """A kernel with its arguments, for the device that was current when they were bound."""

    is_on_gpu = True
    """Tells `flow` to run all the items in one launch. Each launch copies back all of an array that it writes."""

    def __init__(self, kernel: Buildable, target: Target, args: tuple[Any, ...]) -> None:
        self.name = kernel.name
        self.driver = target.driver or CUPY
        packed = PackedArguments()
        packed.add(kernel.parameters, args, self.driver.adopt)
        self.loaded = _load(kernel, target, tuple(packed.variant.items()), self.driver, self.driver.device())
        packed.require_writable(self.name, self.loaded.written)
        self.words: list[Any] = [0] * len(FIXED_PARAMETERS) + packed.words
        self.work_bytes = packed.work_bytes
        self.arrays = {place: word for place, word in enumerate(self.words) if getattr(word, "ndim", 0)}
        on_host = {place: array for place, array in self.arrays.items() if isinstance(array, np.ndarray)}
        filled = {place: array for place, array in on_host.items() if array.size}
        self.blocks = list(_blocks(filled, self.loaded.program.written))
        for place in self.arrays.keys() - filled.keys():
            self.words[place] = 0 if place in on_host else self.driver.address(self.arrays[place])
        self.lock = threading.Lock()  # one run's copy back would undo what another has written

    def _check_alignment(self, words: list[Any]) -> None:
        """A misaligned load would end the whole CUDA context."""
        lanes = self.loaded.lanes
        for place, array in self.arrays.items():
            needed = array.dtype.alignment
            if array.shape[-1] == lanes and not array.dtype.names:
                needed = math.gcd(16, array.itemsize * lanes // 32)
            if words[place] % needed:
                raise TypeError(
                    f"{self.name}: an array of shape {array.shape} must start at a multiple of {needed} bytes"
                )

    def __call__(self, first: int, last: int) -> None:
        if last <= first:
            return
        driver = self.driver
        program, layout, _, most_warps, most_work_bytes, _ = self.loaded
        transfers = _choice.transfers or driver
        slots = max(1, min(last - first, most_warps, most_work_bytes // max(1, self.work_bytes)))
        workspaces = driver.allocate((slots * self.work_bytes,), np.uint8) if self.work_bytes else None
        fault = np.zeros(_FAULT_BYTES, np.uint8) if FIXED_PARAMETERS.index("fault") in program.written else None
        fault_copy = None if fault is None else driver.copy_in(fault, True)
        words = self.words.copy()
        addresses = (0 if array is None else driver.address(array) for array in (workspaces, fault_copy))
        words[: len(FIXED_PARAMETERS)] = first, last, slots, self.work_bytes, *addresses
        with self.lock:
            copies = [block.on_device(driver, transfers) for block in self.blocks]
            for block, copy in zip(self.blocks, copies, strict=True):
                for place, offset in block.offsets.items():
                    words[place] = driver.address(copy) + offset
            self._check_alignment(words)
            # CuPy hands on each scalar's bytes as they are, and every parameter has eight.
            parameters = tuple(np.frombuffer(layout.pack(*words), np.int64))
            ledger.note_launch(self.name, slots)
            program.launch((-(-slots // program.warps),), (32, program.warps), parameters)
            for block, copy in zip(self.blocks, copies, strict=True):
                if block.written:
                    transfers.copy_out(copy, block.array)
        if fault is not None:
            driver.copy_out(fault_copy, fault)
            if fault[0]:
                raise IndexError(f"{self.name}: {ctypes.string_at(address_of(fault)).decode()}")


def bind(kernel: Buildable, target: Target, args: tuple[Any, ...]) -> Run:
    """`Kernel.bind`, for a GPU."""
    return _Binding(kernel, target, args)

"""Runs GPU kernels without a GPU: `with lanes.use(EMULATED[0]):`, or the `warp` fixture.

The kernel is optimised and checked for NVIDIA's chip, as it would be for PTX. Then NVIDIA's instructions alone are
replaced by those of warp.ll, and the rest is compiled for this CPU. It is launched by the product's own launcher.

A thread runs undisturbed from one shuffle, vote or sync to the next, so a missing `sync` shows in one of the two orders
of the threads. Threads that come to different sites raise `Divergence`. The device has memory of its own,
which starts as garbage and has garbage around each array, so a bad copy or a stray write shows.
"""

import functools
import inspect
import itertools
import math
import re
import threading
import weakref
from pathlib import Path

import numpy as np

from biolanes import lanes
from biolanes.lanes import cuda
from biolanes.lanes.link import linker
from biolanes.lanes.memory import address_of

STACK_BYTES = 256 << 10
_RUNTIME = Path(__file__).with_name("warp.ll").read_text().replace("STACK_BYTES", str(STACK_BYTES))
_REDUCTION = """
define i32 @emulated.redux.sync.{0}(i32 %site, i32 %value, i32 %members) {{
  %mail = call ptr @meet(i32 %site, i32 %value)
  %values = load <32 x i32>, ptr %mail, align 4
  %result = call i32 @llvm.vector.reduce.{1}.v32i32(<32 x i32> %values)
  ret i32 %result
}}
"""
_REDUCTIONS = {"add": "add", "min": "smin", "max": "smax", "umin": "umin", "umax": "umax"}

_stacks = lanes.empty(32 * STACK_BYTES, np.uint8)
_running = threading.Lock()


class Divergence(AssertionError):
    """The threads of a warp did not all come to the same shuffle, vote or sync."""


def _for_this_cpu(text):
    sites = itertools.count()
    text = re.sub(r"(?m)^declare .*@llvm\.nvvm\..*$", lambda line: _renamed(line[0], "i32"), text)
    text = re.sub(r"(?m)^ .*call .*@llvm\.nvvm\..*$", lambda line: _renamed(line[0], f"i32 {next(sites)}"), text)
    # What LLVM inferred about the function's memory no longer holds.
    return re.sub(r"define ptx_kernel void @entry(\(.*\)).* \{", r"define void @kernel\1 noinline {", text)


def _renamed(line, site):
    head, name, arguments = re.match(r"(.*)@llvm\.nvvm\.([\w.]+)\((.*)\)", line).groups()
    return f"{head}@emulated.{name}({', '.join(filter(None, (site, arguments)))})"


def _callers(parameter_types, recipe):
    """`entry`, whose words are the geometry and then the parameters, and `run_thread`, which unpacks the latter."""
    from llvmlite import ir

    from biolanes.lanes.compiler.abi import flushing
    from biolanes.lanes.compiler.emitter import Compiling, Emitter, Unit
    from biolanes.lanes.compiler.types import I32, I64, POINTER, VOID

    module = ir.Module()
    host = lanes.host_target()
    Compiling.unit = Unit(host, 0, False)

    def define(name, result, *kinds):
        function = ir.Function(module, ir.FunctionType(result, kinds), name)
        return Emitter(None, ir.IRBuilder(function.append_basic_block())), function.args

    def word(e, words, place):
        return e.builder.gep(words, [I64(place)], source_etype=I64)

    e, (words,) = define("run_thread", VOID, POINTER)
    kinds = [{"ptr": POINTER, "i64": I64, "double": ir.DoubleType()}[name] for name in parameter_types]
    e.call("kernel", VOID, *(e.builder.load(word(e, words, place), typ=kind) for place, kind in enumerate(kinds)))
    e.builder.ret_void()

    e, (_, _, words, stacks) = define("entry", I64, I64, I64, POINTER, POINTER)
    with flushing(e, recipe._replace(target=host)):
        geometry = [e.builder.trunc(e.builder.load(word(e, words, place), typ=I64), I32) for place in range(3)]
        diverged = e.call("launch", I64, *geometry, word(e, words, 3), stacks)
    e.builder.ret(diverged)
    return str(module)


def _compile(kernel, recipe):
    import llvmlite.binding as llvm

    from biolanes.lanes.compiler import backend, ptx

    original = backend.optimised_module(kernel.function, recipe)
    host = lanes.host_target()
    parameter_types = [str(argument.type) for argument in original.get_function("entry").arguments]
    runtime = _RUNTIME + "".join(_REDUCTION.format(*names) for names in _REDUCTIONS.items())
    module, *parts = map(
        llvm.parse_assembly, (_for_this_cpu(str(original)), runtime, _callers(parameter_types, recipe))
    )
    machine = backend.machine_for(host)
    for part in (module, *parts):
        part.triple = host.triple
        part.data_layout = str(machine.target_data)
    for part in parts:
        module.link_in(part)
    module.verify()
    return ptx.header(original) + machine.emit_object(module)


@functools.cache
def _compilers_source():
    return _REDUCTION + "".join(map(inspect.getsource, (_for_this_cpu, _renamed, _callers, _compile)))


@functools.cache
def _linked(kernel, recipe):
    source = (_compilers_source() + _RUNTIME + repr(lanes.host_target())).encode()
    code = kernel.cached(recipe, lambda: _compile(kernel, recipe), source)
    return code, linker.link(code.partition(b"\n")[2])


GARBAGE = 0xFF  # NaN in a float, and -1 in an integer
_MARGIN = 256
_margins = {}


def device_memory(shape, dtype):
    """A new array of garbage, between two margins that every launch checks."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = lanes.full(size + 2 * _MARGIN, GARBAGE, np.uint8)
    array = np.ndarray(shape, dtype, raw, _MARGIN)
    _margins[address_of(array)] = (weakref.ref(array.base), address_of(raw) - address_of(array.base), size)
    weakref.finalize(array.base, _margins.pop, address_of(array), None)
    return array


def _check_margins(name, words):
    for block, start, size in filter(None, map(_margins.get, words)):
        raw = block()[start : start + size + 2 * _MARGIN]
        assert min(raw[:_MARGIN].min(), raw[-_MARGIN:].min()) == GARBAGE, f"{name} wrote outside {size} bytes"


class Emulator(cuda.Driver):
    """A small device."""

    def __init__(self, descending):
        self.descending = descending

    def __repr__(self):
        return "descending" if self.descending else "ascending"

    def device(self):
        return 0

    def size(self):
        return 1, 1 << 28

    def load(self, kernel, recipe):
        code, entry = _linked(kernel, recipe)

        def launch(grid, block, parameters):
            words = np.array([grid[0], block[1], 31 * self.descending, *parameters], np.int64)
            with _running:
                if entry(0, 0, words.tobytes(), address_of(_stacks)):
                    raise Divergence(f"the threads of {kernel.name} diverge")
            _check_margins(kernel.name, words.tolist())

        return cuda.Program.of(code, launch)

    def allocate(self, shape, dtype):
        return device_memory(shape, dtype)

    def address(self, array):
        return address_of(array)

    def copy_in(self, array, written):
        copy = device_memory(array.shape, array.dtype)
        copy[...] = array
        return copy

    def copy_out(self, copy, array):
        array[...] = copy


def emulated(capability=90, descending=False):
    return lanes.cuda_target(capability)._replace(driver=Emulator(descending))


EMULATED = (emulated(90), emulated(90, descending=True))
"""An H100's code, in both orders of the threads."""

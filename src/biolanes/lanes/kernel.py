"""`@kernel`: a function that is compiled for a target on first use, and run for each of a range of items."""

import ctypes
import functools
import itertools
import os
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from biolanes.lanes import arguments, memory, notices
from biolanes.lanes.arguments import PackedArguments, Parameter
from biolanes.lanes.link import cache, fingerprint, linker
from biolanes.lanes.recipe import Recipe, Run, Variant
from biolanes.lanes.targets import Target, current_target, host_target

_building = threading.RLock()


class _Linked(NamedTuple):
    """One variant of a kernel, ready to run on this CPU."""

    entry: linker.Entry
    layout: struct.Struct
    written: dict[int, str]  # the part of `arguments.array_places` that it may write


class Kernel:
    """A function under `@kernel`. Each variant is compiled for each target when it is first called there."""

    while_compiling: ClassVar[Callable[[str], AbstractContextManager[object]]] = nullcontext
    """Gives the context in which a missing entry of the cache is made. `ahead` waits there for another process."""

    def __init__(
        self,
        function: Any,
        lanes: Any,
        unroll: int | Mapping[str, int],
        constants: Mapping[str, Sequence[int] | Callable[[Target], Sequence[int]]],
        flush_to_zero: bool,
        cpu_only: bool,
    ) -> None:
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}".removeprefix("biolanes.").replace(".kernels", "")
        self.__doc__ = function.__doc__
        self._lanes = lanes
        self._unroll = unroll
        self._constants = constants
        self._flush_to_zero = flush_to_zero
        self.portable = not (cpu_only or isinstance(lanes, int))
        """Whether it runs on a GPU when that is the target. Other kernels always run on the CPU."""
        self._linked: dict[tuple[Any, ...], _Linked] = {}

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The arguments that follow the item's number."""
        declared = arguments.declare_all(self.function)
        return tuple(p._replace(role="constant") if p.name in self._constants else p for p in declared)

    def _runs_on(self, target: Target | None) -> Target:
        """The target that is asked for, or the CPU if that is a GPU and this kernel is not portable."""
        target = target or current_target()
        return target if self.portable or target.threads == 1 else host_target()

    def lanes(self, target: Target | None = None, dtype: Any = None) -> int:
        """What `count()` is in this kernel. `dtype` stands for the TypeVar, if the lanes were declared by one."""
        if isinstance(self._lanes, int):
            return self._lanes
        target = self._runs_on(target)
        itemsize = np.dtype(dtype if isinstance(self._lanes, TypeVar) else self._lanes).itemsize
        unroll = self._unroll
        if not isinstance(unroll, int):
            unroll = unroll.get(target.name, 1)
        elif target.threads > 1:
            unroll = 1
        return target.threads * max(1, target.register_bytes // itemsize) * unroll

    def with_lanes(self, lanes: int) -> "Kernel":
        """The same kernel with a fixed number of lanes, for the CPU."""
        return Kernel(self.function, lanes, 1, self._constants, self._flush_to_zero, True)

    def variants(self, target: Target) -> Iterator[Variant]:
        """Each combination of the declared element types and constants."""
        options: dict[Any, Sequence[Any]] = {
            p.dtype: [np.dtype(constraint) for constraint in p.dtype.__constraints__]
            for p in arguments.leaves(self.parameters)
            if isinstance(p.dtype, TypeVar)
        }
        options |= {name: values(target) if callable(values) else values for name, values in self._constants.items()}
        for values in itertools.product(*options.values()):
            yield dict(zip(options, values, strict=True))

    def recipe(self, target: Target, variant: Variant) -> Recipe:
        return Recipe(
            target._replace(driver=None),
            self.lanes(target, variant.get(self._lanes)),
            arguments.specialise(self.parameters, variant),
            tuple((name, variant[name]) for name in self._constants),
            self._flush_to_zero,
            os.environ.get("BIOLANES_CHECK") == "1",
        )

    def build(self, recipe: Recipe) -> bytes:
        """The cached or newly compiled object code or PTX, after a line that says which arrays it may write."""

        def compile_it() -> bytes:
            from biolanes.lanes.compiler import compile_kernel

            return compile_kernel(self.function, recipe)

        return self.cached(recipe, compile_it)

    def cached(self, recipe: Recipe, make: Callable[[], bytes], extra: bytes = b"") -> bytes:
        """Caches what `make` derives from this kernel, the recipe and `extra`. Only one thing is made at a time."""

        with _building:
            name = self.cache_name(recipe, extra)
            if (code := cache.read(name)) is not None:
                return code
            if not cache.may_make_now():
                raise cache.Missing(name)
            notices.once("compiling kernels for this machine; later runs reuse them")
            with Kernel.while_compiling(name):
                return cache.fetch(name, make)

    def cache_name(self, recipe: Recipe, extra: bytes = b"") -> str:
        source = fingerprint.of_compiler() + fingerprint.of_function(self.function) + repr(recipe).encode()
        digest = cache.blake2b(source + extra, digest_size=16).hexdigest()
        return f"{self.function.__name__}-{recipe.target.name}-{digest}"

    def _link(self, target: Target, variant: Variant) -> _Linked:
        key = (target, *variant.values())
        if key not in self._linked:
            with _building:
                if key not in self._linked:
                    linker.check_system()
                    recipe = self.recipe(target, variant)
                    header, _, code = self.build(recipe).partition(b"\n")
                    names = arguments.array_places(recipe.parameters)
                    written = {place: names[place] for place in map(int, header.split())}
                    layout = struct.Struct(arguments.word_format(recipe.parameters))
                    self._linked[key] = _Linked(linker.link(code), layout, written)
        return self._linked[key]

    def bind(self, *args: Any, target: Target | None = None) -> Run:
        """Packs the arguments once, for any number of runs on any threads."""
        target = self._runs_on(target)
        if len(args) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, not {len(args)}")
        if target.threads > 1:
            from biolanes.lanes import cuda

            return cuda.bind(self, target, args)
        packed = PackedArguments()
        packed.add(self.parameters, args)
        entry, layout, written = self._link(target, packed.variant)
        packed.require_writable(self.name, written)
        words = layout.pack(*packed.words)
        work_bytes = packed.work_bytes

        # The words hold bare addresses, so the default argument keeps the arrays alive.
        def run(first: int, last: int, _alive: Any = args) -> None:
            if work_bytes:
                work = memory.borrow(work_bytes)
                fault = entry(first, last, words, memory.address_of(work))
                memory.give_back(work)
            else:
                fault = entry(first, last, words, 0)
            if fault:
                raise IndexError(f"{self.name}: {ctypes.string_at(fault).decode()}")

        return run

    def __call__(self, items: int, /, *args: Any, target: Target | None = None) -> None:
        """Runs the items from 0 up to `items`, in this thread."""
        if items > 0:
            self.bind(*args, target=target)(0, items)


def kernel(
    *,
    lanes: Any = 0,
    unroll: int | Mapping[str, int] = 1,
    constants: Mapping[str, Sequence[int] | Callable[[Target], Sequence[int]]] | None = None,
    flush_to_zero: bool = False,
    cpu_only: bool = False,
) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a kernel of `function(item, *arguments)`, whose annotations declare the arguments.

    lanes: an element type, for as many lanes as a register holds of it; or a number of lanes, for the CPU alone.
        Without it the kernel is scalar, and runs on the CPU.
    unroll: how many CPU registers make up a vector, or that number for each target's name.
    constants: the int arguments that are compiled in, each with the values that `biolanes warm` compiles (or a
        function of the target that gives them). Other values are compiled when they are first used.
    flush_to_zero: treat subnormal floats as zero.
    cpu_only: keep a vector kernel off GPUs, so that it may call the C library and need not follow the warp rules.
    """
    return lambda function: Kernel(function, lanes, unroll, constants or {}, flush_to_zero, cpu_only)

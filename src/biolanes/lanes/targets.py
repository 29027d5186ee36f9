"""The machines that kernels are compiled for, and which of them a thread is using."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NamedTuple

from biolanes.errors import InputError
from biolanes.lanes.link import cache, fingerprint


class Target(NamedTuple):
    """A vector unit: `threads` threads in lockstep (1 on a CPU), each with registers of `register_bytes`."""

    name: str
    triple: str
    processor: str
    features: str
    register_bytes: int
    threads: int = 1
    driver: Any = None  # launches a warp's kernels in the place of CuPy: see `cuda.Driver`


_AVX2 = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

CROSS_TARGETS = (
    Target("avx512", "x86_64-unknown-linux-gnu", "icelake-server", "", 64),
    Target("avx512", "x86_64-unknown-linux-gnu", "skylake-avx512", "", 64),
    Target("avx2", "x86_64-unknown-linux-gnu", "x86-64-v3", "", 32),
    Target("neon", "aarch64-unknown-linux-gnu", "generic", "+neon", 16),
    Target("generic", "x86_64-unknown-linux-gnu", "x86-64", "", 16),
)
"""CPUs that any machine can compile for, whether or not it can run the result."""


def _processor() -> bytes | None:
    """What Linux says of the first processor's make and features."""
    try:
        with open("/proc/cpuinfo", "rb") as file:
            lines = takewhile(bytes.strip, file)
            return b"".join(line for line in lines if line.startswith((b"cpu family", b"model", b"flags"))) or None
    except OSError:
        return None


@functools.cache
def cpu_targets() -> tuple[Target, ...]:
    """The instruction sets that this machine can run, best first.

    LLVM's answer is cached for each kind of processor, so that a warm run need not load LLVM to ask.
    """
    if (processor := _processor()) is None:
        return _ask_llvm()
    name = "processor-" + cache.blake2b(fingerprint.of_compiler() + processor, digest_size=16).hexdigest()
    table = cache.fetch(name, lambda: "\n".join("\t".join(map(str, target[:5])) for target in _ask_llvm()).encode())
    rows = (line.split("\t") for line in table.decode().splitlines())
    return tuple(Target(name, triple, model, features, int(size)) for name, triple, model, features, size in rows)


def _ask_llvm() -> tuple[Target, ...]:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    features = llvm.get_host_cpu_features()
    found = []
    if all(features.get(name) for name in _AVX512):
        found.append(Target("avx512", triple, llvm.get_host_cpu_name(), features.flatten(), 64))
    if all(features.get(name) for name in _AVX2):
        found.append(Target("avx2", triple, "x86-64-v3", "", 32))
    if triple.startswith(("aarch64", "arm64")):
        found.append(Target("neon", triple, "generic", "+neon", 16))
    baseline = "x86-64-v2" if features.get("sse4.2") and features.get("popcnt") else "generic"
    return (*found, Target("generic", triple, baseline, "", 16))


@functools.cache
def host_target() -> Target:
    """The best instruction set of this machine, or the one that `BIOLANES_ISA` holds it to."""
    targets = {target.name: target for target in cpu_targets()}
    wanted = os.environ.get("BIOLANES_ISA", "").strip().lower() or cpu_targets()[0].name
    if wanted not in targets:
        raise InputError(f"BIOLANES_ISA is {wanted!r}, but this machine runs only {', '.join(targets)}")
    return targets[wanted]


def import_cupy() -> Any:
    """The module, or an error that says how to install it."""
    try:
        import cupy
    except ModuleNotFoundError as error:
        from biolanes.extras import advice

        raise ModuleNotFoundError(f"running on a GPU needs {advice(error)}", name="cupy") from error
    return cupy


# PTX runs on every later chip too, so there is a target only where an operation gains an instruction.
_PTX_VERSIONS = {90: "+ptx80", 80: "+ptx70", 75: "+ptx65"}


def cuda_target(capability: int | None = None) -> Target:
    """NVIDIA GPUs of a compute capability, such as 90 for an H100. The default is that of CuPy's current device."""
    if capability is None:
        capability = int(import_cupy().cuda.Device().compute_capability)
    for least, version in _PTX_VERSIONS.items():
        if capability >= least:
            return Target("cuda", "nvptx64-nvidia-cuda", f"sm_{least}", version, 4, 32)
    raise InputError(f"kernels need a GPU of compute capability 75 (7.5) or later, not {capability}")


class _Choice(threading.local):
    target: Target | None = None


_choice = _Choice()


def current_target() -> Target:
    """The target of the vector kernels that this thread calls."""
    return _choice.target or host_target()


@contextmanager
def use(target: Target) -> Iterator[None]:
    """Runs the vector kernels that this thread calls on `target`."""
    before = _choice.target
    _choice.target = target
    try:
        yield
    finally:
        _choice.target = before

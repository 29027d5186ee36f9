"""Compiles kernels in other processes, ahead of their use. Numba holds the GIL, so threads would gain nothing.

Each process goes through a list, and leaves what it compiles in the cache. It holds a lock on a file while it
compiles an entry. The helpers pass over an entry that is locked, and the process that needs the entry waits for it. So
a helper that fails or is killed costs only time.
"""

import contextlib
import fcntl
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import NamedTuple, Self

from biolanes.lanes import catalogue
from biolanes.lanes.kernel import Kernel
from biolanes.lanes.link import cache
from biolanes.lanes.recipe import Recipe
from biolanes.lanes.targets import Target, host_target

_FEW_VARIANTS = 4


class Entry(NamedTuple):
    """One variant of a kernel, with its name in the cache."""

    name: str
    kernel: Kernel
    recipe: Recipe


def entries_of(kernel: Kernel, target: Target) -> list[Entry]:
    return [Entry(kernel.cache_name(recipe), kernel, recipe) for _, recipe in catalogue.recipes(kernel, target)]


def likely_entries() -> Iterator[Entry]:
    """What this process may soon need: the kernels that it has imported, except those with many variants."""
    for kernel in catalogue.imported():
        if len(list(kernel.variants(host_target()))) <= _FEW_VARIANTS:
            yield from entries_of(kernel, host_target())


class Helpers:
    """Up to `most` processes that compile what they are given, until the end of the `with` block."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._running: list[subprocess.Popen[bytes]] = []
        self._locks = os.devnull  # the folder of locks. Until there is one, no lock can be taken
        self._seen: set[str] = set()

    def __enter__(self) -> Self:
        try:
            self._locks = tempfile.mkdtemp(prefix="biolanes-compiling-")
        except OSError:
            self._most = 0
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running:
            process.kill()
        for process in self._running:
            process.communicate()
        shutil.rmtree(self._locks, ignore_errors=True)

    def give(self, entries: Iterable[Entry]) -> None:
        """Start a helper for each entry that is new and not in the cache, as far as there are any to spare."""
        spare = self._most - sum(process.poll() is None for process in self._running)
        if spare <= 0:
            return
        new = [entry for entry in entries if entry.name not in self._seen and cache.read(entry.name) is None]
        self._seen.update(entry.name for entry in new)
        with contextlib.suppress(OSError):  # the system may refuse a process
            for _ in range(min(spare, len(new))):
                self._start(new)

    def take_part(self, entries: Iterable[Entry]) -> None:
        """Compile those of the entries that no helper has taken."""
        _compile_unclaimed(entries, self._locks)

    def claim(self, name: str) -> contextlib.AbstractContextManager[bool]:
        """Wait while a helper compiles the cache's entry of this name, and keep the others from it."""
        return _claim(self._locks, name, fcntl.LOCK_EX)

    def _start(self, entries: list[Entry]) -> None:
        orders = os.path.join(self._locks, f"orders-{len(self._running)}")
        with open(orders, "wb") as file:
            pickle.dump([(name, kernel.function.__module__, recipe.target) for name, kernel, recipe in entries], file)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, orders],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # so that Ctrl-C reaches only the parent, which then ends them
        )
        self._running.append(process)


@contextlib.contextmanager
def _claim(locks: str, name: str, operation: int) -> Iterator[bool]:
    """Gives whether the lock was taken."""
    with contextlib.ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(open(os.path.join(locks, name), "wb")), operation)
            is_taken = True
        except OSError:
            is_taken = False
        yield is_taken


def _compile_unclaimed(entries: Iterable[Entry], locks: str) -> None:
    for entry in entries:
        with _claim(locks, entry.name, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_taken:
            if is_taken:
                entry.kernel.build(entry.recipe)


def _ordered(orders: list[tuple[str, str, Target]]) -> Iterator[Entry]:
    """Finds each entry, from its name, the module of its kernel and its target."""
    known: dict[str, Entry] = {}
    for name, module, target in orders:
        if name not in known:
            kernels = catalogue.defined_in(import_module(module))
            usable = (kernel for kernel in kernels if kernel.portable or target.threads == 1)
            known |= {entry.name: entry for kernel in usable for entry in entries_of(kernel, target)}
        yield known[name]


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with open(sys.argv[1], "rb") as orders_file:
        _compile_unclaimed(_ordered(pickle.load(orders_file)), os.path.dirname(sys.argv[1]))
    os._exit(0)

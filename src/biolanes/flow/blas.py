"""Holds BLAS to one thread while steps run, so that its threads and the workers don't multiply.

threadpoolctl knows every BLAS, but importing it and letting it search the process takes longer than a small job.
So the OpenBLAS of NumPy's and SciPy's wheels is called directly, and threadpoolctl serves every other build.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import cache

Control = tuple[Callable[[], int], Callable[[int], object]]
"""The functions that get and set a library's thread count."""

_LINKED_TO_BLAS = ("numpy._core._multiarray_umath", "scipy.linalg._fblas")

_lock = threading.RLock()
_holders = 0
_held: set[str] = set()
_to_restore: list[tuple[Callable[[int], object], int]] = []
_modules_seen = 0


def hold() -> None:
    """Set every loaded BLAS to one thread, until each call has had its `release`."""
    global _holders
    with _lock:
        _holders += 1
        _limit()


def release() -> None:
    global _holders
    with _lock:
        _holders -= 1
        if not _holders:
            _held.clear()
            while _to_restore:
                set_threads, threads = _to_restore.pop()
                set_threads(threads)


def catch_up() -> None:
    """Extend the hold to a BLAS that has been imported since it began."""
    if len(sys.modules) != _modules_seen:
        with _lock:
            if _holders:
                _limit()


def _limit() -> None:
    global _modules_seen
    _modules_seen = len(sys.modules)
    for name in _LINKED_TO_BLAS:
        if name not in _held and (path := getattr(sys.modules.get(name), "__file__", None)):
            _held.add(name)
            for get_threads, set_threads in _controls(path):
                if (threads := get_threads()) != 1:
                    _to_restore.append((set_threads, threads))
                    set_threads(1)


@cache
def _controls(extension: str) -> list[Control]:
    library = ctypes.PyDLL(extension)  # looking a symbol up also searches the libraries that the extension links to
    for suffix in ("64_", ""):
        getter, setter = (f"scipy_openblas_{verb}_num_threads{suffix}" for verb in ("get", "set"))
        if hasattr(library, getter):
            return [(getattr(library, getter), getattr(library, setter))]
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(each.get_num_threads, each.set_num_threads) for each in found]

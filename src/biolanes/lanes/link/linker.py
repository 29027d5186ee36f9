"""Turns object code into a function of this process, without the compiler."""

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

from biolanes.lanes.link import loader

Entry = Callable[[int, int, bytes, int], int]
"""entry(first, last, words, workspace) runs the items from first up to last. It returns 0, or a fault's text."""

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_size_t)
_numbers = itertools.count()
_libraries: list[Any] = []  # a library's code is unmapped when its object dies


@functools.cache
def check_system() -> None:
    """Says why no kernel can run here, before Numba or LLVM fails in a less clear way."""
    if sys.platform == "win32":
        raise OSError("on Windows, biolanes runs only inside WSL")
    if sys.platform == "linux":
        loader.make_executable(b"\0")


@functools.cache
def _jit() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps code and constants apart, and aborts the process if they land more than 2 GB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)


def _link_with_llvm(code: bytes) -> int:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol("entry").link(_jit(), f"kernel{next(_numbers)}")
    _libraries.append(library)
    return int(library["entry"])


def link(code: bytes) -> Entry:
    """Links against the C library. The entry releases the GIL."""
    return _PROTOTYPE(loader.load(code) or _link_with_llvm(code))

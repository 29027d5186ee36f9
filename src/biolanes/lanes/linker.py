"""Turns object code into a function of this process, without the compiler."""

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import Any

from biolanes.lanes import loader

Entry = Callable[[int, int, bytes, int], int]
"""entry(first, last, words, workspace) runs the items from first up to last. It returns 0, or a fault's text."""

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_size_t)
_numbers = itertools.count()
_libraries: list[Any] = []  # a library's code is unmapped when its object dies


@functools.cache
def _jit() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def _link_with_llvm(code: bytes) -> int:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol("entry").link(_jit(), f"kernel{next(_numbers)}")
    _libraries.append(library)
    return int(library["entry"])


def link(code: bytes) -> Entry:
    """Links against the C library. The entry releases the GIL."""
    return _PROTOTYPE(loader.load(code) or _link_with_llvm(code))

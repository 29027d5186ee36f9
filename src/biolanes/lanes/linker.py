"""Turns object code into a function of this process, with llvmlite alone."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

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


def link(code: bytes, imports: Mapping[str, int] | None = None) -> Entry:
    """Links against the C library and `imports`, which maps symbols to addresses. The entry releases the GIL."""
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol, address in (imports or {}).items():
        builder.import_symbol(symbol, address)
    library = builder.export_symbol("entry").link(_jit(), f"kernel{next(_numbers)}")
    _libraries.append(library)
    return _PROTOTYPE(library["entry"])

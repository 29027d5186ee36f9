"""Maps x86-64 ELF object code into this process, without LLVM.

A kernel is one function, its constants and a few calls to the C library, so there is little to link. Importing llvmlite
to do that would be a quarter of the time of a short search.
"""

import ctypes
import functools
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

_MAGIC = b"\x7fELF"
_X86_64 = 62
_SHT_SYMTAB = 2  # types of section
_SHT_RELA = 4
_SHT_NOBITS = 8
_SHF_WRITE = 1  # flags of a section
_SHF_ALLOC = 2
_RELATIVE = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32
_JUMP = b"\xff\x25\0\0\0\0"  # to the address in the next eight bytes, since the C library may be out of a call's reach
_STUB_BYTES = 16

_mapped: list[mmap.mmap] = []


class _Section(NamedTuple):
    """An Elf64_Shdr."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _rows(code: bytes, section: _Section, layout: str) -> Iterator[tuple[int, ...]]:
    return struct.iter_unpack(layout, code[section.offset : section.offset + section.size])


def _lay_out(code: bytes, sections: list[_Section], image: bytearray) -> dict[int, int]:
    """Appends the sections that are loaded to the image, and returns where each starts."""
    places = {}
    for number, section in enumerate(sections):
        if section.flags & _SHF_ALLOC:
            image += bytes(-len(image) % max(section.alignment, 1))
            places[number] = len(image)
            image += code[section.offset : section.offset + section.size]
    return places


def _symbols(code: bytes, sections: list[_Section], places: dict[int, int], image: bytearray) -> list[tuple[str, int]]:
    """Each symbol's name and place. One from the C library gets a stub at the end of the image."""
    table = next(section for section in sections if section.type == _SHT_SYMTAB)
    found = []
    for at, _, _, section, value, _ in _rows(code, table, "<IBBHQQ"):
        at += sections[table.link].offset
        name = code[at : code.index(0, at)].decode()
        if name and not section:
            found.append((name, len(image)))
            address = ctypes.cast(_c_library()[name], ctypes.c_void_p).value
            image += (_JUMP + struct.pack("<Q", address)).ljust(_STUB_BYTES, b"\0")
        else:
            found.append((name, places.get(section, 0) + value))
    return found


def make_executable(image: bytes | bytearray) -> int:
    """The address of a copy that can be run, and not written."""
    pages = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
    pages.write(image)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    if _c_library().mprotect(ctypes.c_void_p(address), ctypes.c_size_t(len(image)), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(
            "kernels can't run, because this process may not make memory executable; "
            "systemd's MemoryDenyWriteExecute or SELinux's deny_execmem is the usual cause"
        )
    _mapped.append(pages)
    return address


def load(code: bytes) -> int | None:
    """The address of `entry`, or None if this object needs a real linker: it has variables, or is another kind."""
    if code[:4] != _MAGIC or code[18] != _X86_64:
        return None
    (start,) = struct.unpack_from("<Q", code, 40)
    (count,) = struct.unpack_from("<H", code, 60)
    sections = [_Section(*row) for row in struct.iter_unpack("<IIQQQQIIQQ", code[start : start + 64 * count])]
    if any(section.flags & _SHF_WRITE or section.type == _SHT_NOBITS for section in sections):
        return None
    image = bytearray()
    places = _lay_out(code, sections, image)
    try:
        symbols = _symbols(code, sections, places, image)
    except AttributeError:
        return None
    for section in sections:
        for offset, kind, symbol, addend in _rows(code, section, "<QIIq") if section.type == _SHT_RELA else ():
            if kind not in _RELATIVE:
                return None
            place = places[section.info] + offset
            struct.pack_into("<i", image, place, symbols[symbol][1] + addend - place)
    return make_executable(image) + dict(symbols)["entry"]

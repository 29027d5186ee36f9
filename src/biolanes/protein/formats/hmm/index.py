"""Easel's SSI index, as .ssi and .h3i files hold it: big-endian tables of names and of accessions, sorted."""

import os
import struct
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from biolanes.errors import InputError
from biolanes.files.mapping import Mapped
from biolanes.protein.formats.reading import decode
from biolanes.protein.formats.writing import encode

PRESSED_ENDINGS = (".h3m", ".h3f", ".h3p", ".h3i")

_MAGIC = 0xD3D3C9B3
_HEADER = struct.Struct(">IIIHQQ6I3Q")
_FILE = 16  # bytes after a file's name, for its format and its line lengths: all zero here
_PLACE = struct.Struct(">Hq16x")  # after a name: the file's number, and the record's offset


class Key(NamedTuple):
    """A model's entry in an index. `offset` is where its record starts, in bytes."""

    name: str
    accession: str | None
    offset: int


class Indexed(NamedTuple):
    """How many keys an index has."""

    names: int
    accessions: int

    @classmethod
    def of(cls, keys: Sequence[Key]) -> "Indexed":
        return cls(len(keys), sum(bool(key.accession) for key in keys))

    def __str__(self) -> str:
        accessions = f" and {self.accessions} accessions" if self.accessions else ""
        return f"{self.names} HMMs ({self.names} names{accessions})"


def index_bytes(keys: Sequence[Key], source: str) -> bytes:
    """The index of the models of the file `source`."""
    names = sorted((encode(key.name), key.offset) for key in keys)
    aliases = sorted((encode(key.accession), encode(key.name)) for key in keys if key.accession)
    for kind, rows in ("name", names), ("accession", aliases):
        for text, count in Counter(row[0] for row in rows).most_common(1):
            if count > 1:
                raise InputError(f"{source}: {count} models have the {kind} {decode(text)}, so it can't be indexed")
    file = os.fsencode(source)
    widths = [max((len(row[0]) + 1 for row in rows), default=0) for rows in ([(file,)], names, aliases)]
    sizes = widths[0] + _FILE, widths[1] + _PLACE.size, widths[2] + widths[1]
    starts = _HEADER.size, _HEADER.size + sizes[0], _HEADER.size + sizes[0] + sizes[1] * len(names)
    parts = [
        _HEADER.pack(_MAGIC, 0, 8, 1, len(names), len(aliases), *widths, *sizes, *starts),
        os.path.basename(file).ljust(sizes[0], b"\0"),
        *(name.ljust(widths[1], b"\0") + _PLACE.pack(0, offset) for name, offset in names),
        *(alias.ljust(widths[2], b"\0") + name.ljust(widths[1], b"\0") for alias, name in aliases),
    ]
    return b"".join(parts)


class Index:
    """An index in a mapped `file`. Read it inside `file.unchanged()`, which detects a file that changes meanwhile."""

    def __init__(self, path: str) -> None:
        self.file = Mapped(path)
        self._data = self.file.data
        with self.file.unchanged():
            fields = _HEADER.unpack_from(self._data[: _HEADER.size].ljust(_HEADER.size, b"\0"))
        # For names and for accessions: how many, the width of one, the size of a row, and where the rows start.
        self._names, self._aliases = ((fields[4 + n], fields[7 + n], fields[10 + n], fields[13 + n]) for n in (0, 1))
        tables = self._names, self._aliases
        cut = any(
            start + count * size > len(self._data) or (count and size <= width) for count, width, size, start in tables
        )
        if fields[0] != _MAGIC or fields[2] != 8 or cut or self._names[2] != self._names[1] + _PLACE.size:
            raise InputError(f"{path}: is not an index of models, or is truncated; remove it, or make it anew")

    def __len__(self) -> int:
        return self._names[0]

    def __iter__(self) -> Iterator[str]:
        """The names, and then the accessions."""
        for count, width, size, start in self._names, self._aliases:
            yield from (decode(self._key_at(start + row * size, width)) for row in range(count))

    def models(self) -> Iterator[tuple[str, str]]:
        """Each model's name and accession, which is empty if it has none."""
        count, width, size, start = self._aliases
        places = (start + row * size for row in range(count))
        accessions = {decode(self._key_at(at + width, size - width)): decode(self._key_at(at, width)) for at in places}
        return ((name, accessions.get(name, "")) for name in islice(self, len(self)))

    def _key_at(self, at: int, width: int) -> bytes:
        return self._data[at : at + width].partition(b"\0")[0]

    def offset(self, key: str) -> int | None:
        """The offset of the model with this name, or else with this accession."""
        row = self._find(self._names, encode(key))
        if row is None and (name := self._find(self._aliases, encode(key))):
            row = self._find(self._names, name.partition(b"\0")[0])
        return None if row is None else max(_PLACE.unpack(row)[1], 0)

    def _find(self, table: tuple[int, int, int, int], key: bytes) -> bytes | None:
        """Find a key by binary search, and return the rest of its row."""
        count, width, size, start = table
        rows = range(start, start + count * size, size or 1)
        key_at = partial(self._key_at, width=width)
        row = bisect_left(rows, key, key=key_at)
        return self._data[rows[row] + width : rows[row] + size] if row < count and key_at(rows[row]) == key else None

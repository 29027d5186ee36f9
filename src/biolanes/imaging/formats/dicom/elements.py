"""Walks a DICOM file's elements (PS3.5, chapter 7), and keeps the few that the dictionary names.

A series has hundreds of files with hundreds of elements each. pydicom takes several times as long over them, and
longer to import than this takes over a whole series.
"""

import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from biolanes.errors import InputError
from biolanes.files.changes import require_unwritten
from biolanes.files.mapping import Mapped
from biolanes.imaging.formats.dicom import dictionary
from biolanes.imaging.formats.dicom.dictionary import ATTRIBUTES, PIXEL_TAGS, SEQUENCE

MOST_NESTING = 64
MOST_INFLATED = 1 << 28  # bytes, of a file that is deflated whole

_ITEM = 0xFFFEE000
_ITEM_END = 0xFFFEE00D
_SEQUENCE_END = 0xFFFEE0DD
_UNDEFINED = 0xFFFFFFFF
_AFTER_META = 0x00030000
_SHORT = frozenset(b"AE AS AT CS DA DS DT FD FL IS LO LT PN SH SL SS ST TM UI UL US".split())
_LONG = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
"""The value representations whose length takes two bytes, and four."""
_KINDS = dict(ATTRIBUTES.values())
_FORMS = {order: (struct.Struct(f"{order}HH2sH").unpack_from, struct.Struct(f"{order}I").unpack_from) for order in "<>"}


class Pixels(NamedTuple):
    float_type: str  # empty for integers
    in_words: bool  # whether even single bytes are stored in pairs, in the file's byte order
    fragments: list[tuple[int, int, bytes]]  # the offset, the length and the first bytes of each
    encapsulated: bool


class DataSet:
    """Values by their keywords, from `get` or as attributes. Several make a list, and an empty one counts as absent."""

    def __init__(self, order: str, parent: "DataSet | None" = None) -> None:
        self.order = order
        self.parent = parent
        self.stored: dict[str, Any] = {}
        self.pixels: Pixels | None = None

    def __contains__(self, keyword: str) -> bool:
        return keyword in self.stored

    def __getattr__(self, keyword: str) -> Any:
        if keyword not in _KINDS:
            raise AttributeError(keyword)
        if (value := self.get(keyword)) is None:
            raise ValueError(f"it has no {keyword}")
        return value

    def get(self, keyword: str, default: Any = None) -> Any:
        if not (stored := self.stored.get(keyword)):
            return default
        if (kind := _KINDS[keyword]) == SEQUENCE:
            return stored
        values: list[Any]
        if kind == dictionary.SHORTS:
            values = np.frombuffer(stored, f"{self.order}u2", len(stored) // 2).tolist()
        elif not (stored := stored.strip(b" \0")):
            return default
        elif kind == dictionary.TEXT:
            return self._text(stored)
        elif kind == dictionary.CODES:
            values = [word.strip() for word in stored.decode("latin-1").split("\\")]
        else:
            try:  # some programs write the decimal comma of their locale
                values = list(map(float, stored.replace(b",", b".").rstrip(b"\\").split(b"\\")))
                values = list(map(int, values)) if kind == dictionary.INTEGERS else values
            except (ValueError, OverflowError):
                raise ValueError(f"its {keyword} is not a number") from None
        return values[0] if len(values) == 1 else values

    def _text(self, stored: bytes) -> str:
        if stored.isascii() and b"\x1b" not in stored:
            return stored.decode()
        if "SpecificCharacterSet" not in self and self.parent:
            return self.parent._text(stored)
        from pydicom import charset

        return charset.decode_bytes(stored, charset.convert_encodings(self.get("SpecificCharacterSet")), set())


class Header(DataSet):
    """The top level of a file, as far as its pixels."""

    def __init__(self, path: str) -> None:
        super().__init__("<")
        self.path = path
        self.whole = True
        self.inflated = b""
        file = Mapped(path)
        content = file.data
        self._opened = file.opened
        with file.unchanged():
            self.size = len(content)
            self.has_preamble = content[128:132] == b"DICM"
            try:
                self._walk(content)
            except (struct.error, EOFError):
                self.whole = False

    def _walk(self, content: Any) -> None:
        at = _elements(content, 132 * self.has_preamble, len(content), self, True, 0, _AFTER_META)
        syntax = self.get("TransferSyntaxUID")
        if syntax == dictionary.DEFLATED:
            self.inflated = content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content[at:], MOST_INFLATED + 1)
            at = 0
            self.size = len(content)
            if self.size > MOST_INFLATED:
                raise InputError(f"{self.path}: inflates to more than the limit of {MOST_INFLATED >> 20} MB")
        self.order = ">" if syntax == dictionary.BIG_ENDIAN else "<"
        _elements(content, at, len(content), self, True, 0)

    def read(self, offset: int, length: int) -> bytes:
        if offset + length > self.size:
            raise InputError(f"{self.path}: the DICOM file is truncated: it ends within its image")
        if self.inflated:
            return self.inflated[offset : offset + length]
        with open(self.path, "rb") as file:
            file.seek(offset)
            stored = file.read(length)
            require_unwritten(self.path, file.fileno(), self._opened)  # these must be the pixels of this header
            return stored


def _elements(content: Any, at: int, end: int, into: DataSet, explicit: bool, depth: int, stop: int = _ITEM) -> int:
    """Reads a data set up to `end`, or a tag from `stop` on, and returns where that is.

    Files misstate whether their value representations are explicit, so the first element decides.
    """
    (element, long) = _FORMS[into.order]
    stored = into.stored
    first = content[at + 4 : at + 6]
    explicit = explicit and (first in _SHORT or first in _LONG)
    while at < end:
        group, number, form, length = element(content, at)
        if (tag := group << 16 | number) >= stop:
            break
        if explicit and form in _SHORT:
            at += 8
        elif explicit and form in _LONG:
            (length,) = long(content, at + 8)
            at = at + 12
        else:
            (length,) = long(content, at + 4)
            at = at + 8
            if not tag | length:  # padding
                return end
        if tag in PIXEL_TAGS and not depth:
            into.pixels = _pixels(content, at, length, PIXEL_TAGS[tag], form == b"OW", into.order)
            return end
        known = ATTRIBUTES.get(tag)
        if length == _UNDEFINED or (known and known[1] == SEQUENCE):
            items, at = _items(content, at, length, into, explicit, depth + 1, tag in PIXEL_TAGS)
            if known and known[1] == SEQUENCE:
                stored[known[0]] = items
        else:
            if known:
                stored[known[0]] = content[at : at + length]
            at += length
    if at > len(content):
        raise EOFError
    return at


def _mark(content: Any, at: int, order: str) -> tuple[int, int]:
    """The tag and the length of an item or a delimiter."""
    group, number, length = struct.unpack_from(f"{order}HHI", content, at)
    if (tag := group << 16 | number) not in (_ITEM, _ITEM_END, _SEQUENCE_END):
        raise EOFError
    return tag, length


def _items(
    content: Any, at: int, length: int, parent: DataSet, explicit: bool, depth: int, opaque: bool
) -> tuple[list[DataSet], int]:
    """A sequence's data sets, and where it ends. The fragments of an icon are `opaque`."""
    if depth > MOST_NESTING:
        raise ValueError(f"its sequences are nested more than {MOST_NESTING} deep")
    items = []
    end = None if length == _UNDEFINED else at + length
    while end is None or at < end:
        (tag, size) = _mark(content, at, parent.order)
        at = at + 8
        if tag == _SEQUENCE_END:
            break
        if tag == _ITEM and opaque:
            at += size
        elif tag == _ITEM:
            items.append(item := DataSet(parent.order, parent))
            reached = _elements(content, at, len(content) if size == _UNDEFINED else at + size, item, explicit, depth)
            at = reached if size == _UNDEFINED else max(at + size, reached)
    return items, max(at, end or 0)


def _pixels(content: Any, at: int, length: int, float_type: str, in_words: bool, order: str) -> Pixels:
    if length != _UNDEFINED:
        return Pixels(float_type, in_words, [(at, length, b"")], False)
    fragments = []
    while at + 8 <= len(content) and (mark := _mark(content, at, order))[0] == _ITEM:
        fragments.append((at + 8, mark[1], content[at + 8 : at + 12]))
        at += 8 + mark[1]
    return Pixels(float_type, in_words, fragments[1:], True)  # the first is a table of offsets

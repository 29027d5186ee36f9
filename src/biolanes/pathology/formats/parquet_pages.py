"""A Parquet file's column of geometries, in runs of pages that any thread can decode.

Arrow decodes a row group on one thread, and GeoPandas puts a million outlines into one group. On many cores that would
take most of a comparison. Only pages of plain values with no nulls are decoded here, and Arrow does the rest.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from biolanes import ragged
from biolanes.pathology.formats.kernels import parsing, well_known
from biolanes.pathology.formats.source import batch_bytes

_RUN_BYTES = 2 << 20
_MOST_PAGE_BYTES = 1 << 24
_MOST_HEADER_BYTES = 1 << 14
_CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli"}

# From parquet.thrift: the fields of a PageHeader, and of the headers of the two versions of a data page
_SIZE = 2
_STORED_SIZE = 3
_VERSION_1 = 5
_VERSION_2 = 8
_ROWS = 1
_ENCODING_1 = 2
_ENCODING_2 = 4
_LEVELS_SIZE = 5
_IS_COMPRESSED = 7
_PLAIN = 0

# The types of Thrift's compact protocol that a page header uses
_TRUE = 1
_FALSE = 2
_INTEGERS = (4, 5, 6)
_BINARY = 8
_STRUCT = 12


class _Page(NamedTuple):
    """A data page. `size` and `stored_size` are those of its part that may be compressed, which begins at `start`."""

    start: int
    stored_size: int
    size: int
    rows: int
    codec: str | None
    has_levels: bool  # whether that part begins with the definition levels
    is_plain: bool


class Run(NamedTuple):
    """Consecutive rows of the column."""

    rows: int
    decode: Callable[[], Any]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        shift += 7
        at += 1
    return value | data[at] << shift, at + 1


def _struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """Decodes a Thrift struct to its fields by number, without its strings. Also returns where it ends."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := data[at]:
        step, kind = divmod(tag, 16)
        number += step
        at += 1
        if not step or kind not in (_TRUE, _FALSE, *_INTEGERS, _BINARY, _STRUCT):
            raise ValueError("a page header has a field of an unknown kind")
        if kind == _STRUCT:
            fields[number], at = _struct(data, at)
        elif kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            value, at = _varint(data, at)
            fields[number] = value >> 1  # sizes are never negative
            at += value if kind == _BINARY else 0
    return fields, at + 1


def _pages(descriptor: int, chunk: Any, is_optional: bool) -> Iterator[_Page]:
    at = chunk.dictionary_page_offset or chunk.data_page_offset
    end = at + chunk.total_compressed_size
    codec = _CODECS[chunk.compression]
    while at < end:
        header, length = _struct(os.pread(descriptor, _MOST_HEADER_BYTES, at), 0)
        at += length
        stored = header[_STORED_SIZE]
        if own := header.get(_VERSION_1):
            yield _Page(at, stored, header[_SIZE], own[_ROWS], codec, is_optional, own[_ENCODING_1] == _PLAIN)
        elif own := header.get(_VERSION_2):
            levels = own[_LEVELS_SIZE]
            own_codec = codec if own.get(_IS_COMPRESSED, True) else None
            sizes = stored - levels, header[_SIZE] - levels
            yield _Page(at + levels, *sizes, own[_ROWS], own_codec, False, own[_ENCODING_2] == _PLAIN)
        at += stored


def _decode_pages(path: str, pages: list[_Page], kind: Any) -> Any:
    with pa.OSFile(path) as file:
        file.seek(pages[0].start)
        content = memoryview(file.read_buffer(pages[-1].start + pages[-1].stored_size - pages[0].start))
    codecs = {name: pa.Codec(name) for name in {page.codec for page in pages} if name}
    data = np.empty(sum(page.size for page in pages) + parsing.TEXT_PADDING, np.uint8)
    offsets = np.zeros(sum(page.rows for page in pages) + 1, np.int64)
    row = 0
    for page in pages:
        stored = content[page.start - pages[0].start :][: page.stored_size]
        text = codecs[page.codec].decompress(stored, page.size, asbytes=True) if page.codec else stored
        values = np.frombuffer(text, np.uint8)
        if page.has_levels:
            values = values[4 + int.from_bytes(values[:4], "little") :]
        well_known.without_lengths(1, values, data, offsets[row : row + page.rows + 1])
        row += page.rows
        if offsets[row] < 0:
            raise pa.ArrowInvalid("a page's values don't fill it")
    return pa.Array.from_buffers(kind, row, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _decode_first_rows(path: str, metadata: Any, name: str, group: int, rows: int) -> Any:
    with ParquetFile(path, metadata=metadata, buffer_size=1 << 16, pre_buffer=False) as file:
        batch = next(file.iter_batches(rows, [group], [name], use_threads=False))
    batch.validate(full=True)
    return batch[0]


def _runs(path: str, descriptor: int, file: Any, name: str) -> Iterator[Run]:
    metadata = file.metadata
    place = [column.path for column in file.schema].index(name)
    column = file.schema.column(place)
    kind = pa.large_string() if column.converted_type == "UTF8" else pa.large_binary()
    run_bytes = batch_bytes(os.fstat(descriptor).st_size, _RUN_BYTES)
    for group in range(metadata.num_row_groups):
        chunk = metadata.row_group(group).column(place)
        if column.physical_type != "BYTE_ARRAY" or (column.max_definition_level and chunk.statistics.null_count != 0):
            raise ValueError("the column may have nulls")
        pages = list(_pages(descriptor, chunk, column.max_definition_level > 0))
        # A writer starts with a dictionary, and gives it up once that has grown too large.
        coded = list(takewhile(lambda page: not page.is_plain, pages))
        plain = pages[len(coded) :]
        first_rows = sum(page.rows for page in coded)
        if (
            column.max_repetition_level
            or sum(page.rows for page in pages) != metadata.row_group(group).num_rows
            or not all(page.is_plain and 4 * page.rows <= page.size <= _MOST_PAGE_BYTES for page in plain)
            or not all(0 < page.stored_size <= (2 * _MOST_PAGE_BYTES if page.codec else page.size) for page in plain)
            or first_rows > _MOST_PAGE_BYTES >> 8
        ):
            raise ValueError("the pages are not the usual ones")
        if first_rows:
            yield Run(first_rows, partial(_decode_first_rows, path, metadata, name, group, first_rows))
        sizes = np.array([page.size for page in plain], np.int64)
        for run in ragged.equal_runs(sizes, sizes.sum() / run_bytes):
            yield Run(sum(page.rows for page in plain[run]), partial(_decode_pages, path, plain[run], kind))


def runs_of(path: str, file: Any, name: str) -> list[Run] | None:
    """Divides a column of a `ParquetFile` into runs, or returns None if Arrow has to decode all of it."""
    if os.path.getsize(path) < _RUN_BYTES:
        return None
    with open(path, "rb") as opened:
        try:
            return list(_runs(path, opened.fileno(), file, name))
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            return None

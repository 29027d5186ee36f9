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
from biolanes.files.mapping import Mapped
from biolanes.pathology.formats import columns
from biolanes.pathology.formats.kernels import well_known
from biolanes.pathology.formats.source import batch_bytes
from biolanes.pathology.geometry.kernels.layout import Rings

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
    parse: Callable[[], Rings]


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


def _pages(mapped: Mapped, chunk: Any, is_optional: bool) -> Iterator[_Page]:
    """Walks the headers in a mapping, since after each read it would wait for the threads that parse the other side."""
    at = chunk.dictionary_page_offset or chunk.data_page_offset
    end = at + chunk.total_compressed_size
    codec = _CODECS[chunk.compression]
    while at < end:
        header, length = _struct(mapped.data[at : at + _MOST_HEADER_BYTES], 0)
        mapped.release()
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


def _values_in(path: str, pages: list[_Page]) -> well_known.Values:
    """Puts the pages' values end to end, each still after its length, and finds them while their page is in cache."""
    with pa.OSFile(path) as file:
        file.seek(pages[0].start)
        content = memoryview(file.read_buffer(pages[-1].start + pages[-1].stored_size - pages[0].start))
    codecs = {name: pa.Codec(name) for name in {page.codec for page in pages} if name}
    data = np.empty(sum(page.size for page in pages), np.uint8)
    page_starts = np.zeros(len(pages) + 1, np.int64)
    first_rows = ragged.offsets([page.rows for page in pages])
    values = well_known.Values(data, *np.empty((2, first_rows[-1]), np.int64))
    find_values = well_known.find_values.bind(page_starts, first_rows, values)
    end = 0
    for number, page in enumerate(pages):
        stored = content[page.start - pages[0].start :][: page.stored_size]
        text = memoryview(codecs[page.codec].decompress(stored, page.size, asbytes=True)) if page.codec else stored
        text = text[4 + int.from_bytes(text[:4], "little") :] if page.has_levels else text
        data[end : end + len(text)] = np.frombuffer(text, np.uint8)
        end += len(text)
        page_starts[number + 1] = end
        find_values(number, number + 1)
    if -1 in values.ends[first_rows[1:] - 1]:
        raise pa.ArrowInvalid("a page's values don't fill it")
    return values


def _parse_pages(path: str, pages: list[_Page], is_text: bool) -> Rings:
    return columns.parsed_rings(_values_in(path, pages), is_text)


def _parse_first_rows(path: str, metadata: Any, name: str, group: int, rows: int) -> Rings:
    with ParquetFile(path, metadata=metadata, buffer_size=1 << 16, pre_buffer=False) as file:
        batch = next(file.iter_batches(rows, [group], [name], use_threads=False))
    batch.validate(full=True)
    return columns.geometry_rings(batch[0])


def _runs(mapped: Mapped, file: Any, name: str) -> Iterator[Run]:
    path = mapped.path
    metadata = file.metadata
    place = [column.path for column in file.schema].index(name)
    column = file.schema.column(place)
    is_text = column.converted_type == "UTF8"
    run_bytes = batch_bytes(len(mapped.data), _RUN_BYTES)
    for group in range(metadata.num_row_groups):
        chunk = metadata.row_group(group).column(place)
        if column.physical_type != "BYTE_ARRAY" or (column.max_definition_level and chunk.statistics.null_count != 0):
            raise ValueError("the column may have nulls")
        pages = list(_pages(mapped, chunk, column.max_definition_level > 0))
        # A writer starts with a dictionary, and gives it up once that has grown too large.
        coded = list(takewhile(lambda page: not page.is_plain, pages))
        plain = pages[len(coded) :]
        first_rows = sum(page.rows for page in coded)
        if (
            column.max_repetition_level
            or sum(page.rows for page in pages) != metadata.row_group(group).num_rows
            or not all(page.is_plain and 0 < 4 * page.rows <= page.size <= _MOST_PAGE_BYTES for page in plain)
            or not all(0 < page.stored_size <= (2 * _MOST_PAGE_BYTES if page.codec else page.size) for page in plain)
            or first_rows > _MOST_PAGE_BYTES >> 8
        ):
            raise ValueError("the pages are not the usual ones")
        if first_rows:
            yield Run(first_rows, partial(_parse_first_rows, path, metadata, name, group, first_rows))
        sizes = np.array([page.size for page in plain], np.int64)
        for run in ragged.equal_runs(sizes, sizes.sum() / run_bytes):
            yield Run(sum(page.rows for page in plain[run]), partial(_parse_pages, path, plain[run], is_text))


def runs_of(path: str, file: Any, name: str) -> list[Run] | None:
    """Divides a column of a `ParquetFile` into runs, or returns None if Arrow has to decode all of it."""
    if os.path.getsize(path) < _RUN_BYTES:
        return None
    mapped = Mapped(path)
    with mapped.unchanged():
        try:
            return list(_runs(mapped, file, name))
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            return None

"""Parquet and Feather: GeoParquet, GeoArrow, and the tables of Xenium and MERSCOPE."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from biolanes import InputError, flow, ragged
from biolanes.pathology.formats import columns, merscope, vertex_tables
from biolanes.pathology.formats.source import OBJECTS_PER_BATCH, Batch, OutlineSource
from biolanes.pathology.geometry.segmentation import Field
from biolanes.pathology.geometry.shapes import MOST_VERTICES

_BATCH_BYTES = 1 << 21
_VERTICES_PER_BATCH = 1 << 17


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Turns Arrow's errors into an `InputError` that names the file."""
    try:
        yield
    except pa.ArrowMemoryError as error:
        raise InputError(f"{name}: the table is corrupt, or too large for memory ({error})") from error
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise InputError(f"{name}: the table is truncated or corrupt ({str(error).strip()})") from error


def _geometry_column(schema: Any) -> tuple[str | None, str]:
    """Returns the name of the column of geometries, if there is one, and its encoding if the file gives it."""
    geo = json.loads((schema.metadata or {}).get(b"geo", b"{}"))
    name = geo.get("primary_column")
    if name not in schema.names:
        name = columns.find(schema.names, columns.GEOMETRY)
    if name is None:
        return None, ""
    extension = (schema.field(name).metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return name, geo.get("columns", {}).get(name, {}).get("encoding", extension)


class _Parquet:
    """A Parquet file whose columns are decoded only on request, and in the calling thread."""

    def __init__(self, file: Any) -> None:
        from pyarrow.parquet import ParquetFile

        self.file = ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        self.schema = self.file.schema_arrow
        self.rows = self.file.metadata.num_rows

    def table(self, names: list[str]) -> Any:
        return self.file.read(names, use_threads=False)

    def batches(self, names: list[str], most: int) -> Iterator[Any]:
        size = self.file.metadata.row_group(0).total_byte_size if self.rows else 0
        rows = _BATCH_BYTES * self.file.metadata.row_group(0).num_rows // size if size else 0
        return self.file.iter_batches(min(max(rows, 16), most), columns=names, use_threads=False)


class _Feather:
    """A Feather file, with the same methods as `_Parquet`."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.rows = None
        self.schema = pa.ipc.open_file(file).schema

    def _reader(self, names: list[str]) -> Any:
        fields = sorted(map(self.schema.get_field_index, names))
        return pa.ipc.open_file(self.file, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields))

    def table(self, names: list[str]) -> Any:
        table = self._reader(names).read_all()
        table.validate(full=True)
        return table

    def batches(self, names: list[str], most: int) -> Iterator[Any]:
        reader = self._reader(names)
        for number in range(reader.num_record_batches):
            yield from pa.Table.from_batches([reader.get_batch(number)]).to_batches(most)


def _batches_of_runs(name: str, runs: list[Any], flags: Any) -> list[Callable[[], Batch]]:
    starts = ragged.offsets([run.rows for run in runs]).tolist()

    def batch(number: int) -> Batch:
        with _decoding(name):
            rings = runs[number].parse()
        own_flags = None if flags is None else flags[starts[number] : starts[number + 1]]
        return Batch(rings, None, own_flags, starts[number + 1] / starts[-1])

    return [partial(batch, number) for number in range(len(runs))]


def read(name: str, file: str | bytes, is_parquet: bool, z_plane: int | None) -> OutlineSource:
    """Reads a table of geometries or of vertices. `file` is its path, or its content."""
    with _decoding(name):
        opened = pa.OSFile(file) if isinstance(file, str) else pa.BufferReader(file)
        stored = _Parquet(opened) if is_parquet else _Feather(opened)
        if (stored.rows or 0) > MOST_VERTICES:
            raise InputError(f"{name}: it has {stored.rows:,} rows, and the limit is {MOST_VERTICES:,}")
        geometry, encoding = _geometry_column(stored.schema)
        labels = columns.among(stored.schema.names, columns.IDS, columns.CLASSES)
        if geometry is None and not (vertex_columns := vertex_tables.find_columns(name, stored.schema.names)):
            present = ", ".join(stored.schema.names)
            raise InputError(f"{name}: no column holds geometries or vertices. Its columns are {present}")

    def parts(names: list[str], most: int = OBJECTS_PER_BATCH) -> Iterator[Any]:
        with _decoding(name):
            for rows in stored.batches(names, most):
                rows.validate(full=True)  # kernels trust its offsets
                yield rows

    if geometry is None:
        assert vertex_columns
        with _decoding(name):
            return vertex_tables.read(
                vertex_columns,
                flow.map(
                    partial(vertex_tables.vertex_groups, vertex_columns),
                    parts(vertex_columns.wanted, _VERTICES_PER_BATCH),
                ),
            )
    if depths := columns.among(stored.schema.names, columns.DEPTHS):
        with _decoding(name):
            return merscope.read(name, stored.table(depths)[0], parts([geometry, *labels]), geometry, z_plane)

    kinds = columns.among(stored.schema.names, columns.OBJECT_TYPES)

    def batches() -> Iterator[Callable[[], Batch]]:
        done = 0
        for rows in parts([geometry, *kinds]):
            done += len(rows)
            yield partial(columns.geometry_batch, rows, geometry, encoding, stored.rows and done / stored.rows)

    def names(_: list[Any], field: Field) -> Any:
        wanted = columns.among(stored.schema.names, columns.IDS if field == "ids" else columns.CLASSES)
        with _decoding(name):
            return columns.names_in(stored.table(wanted), field) if wanted else None

    if isinstance(stored, _Parquet) and isinstance(file, str):
        from biolanes.pathology.formats.parquet_pages import runs_of

        with _decoding(name):
            if runs := runs_of(file, stored.file, geometry):
                flags = columns.object_flags(stored.table(kinds)[0]) if kinds else None
                return OutlineSource("GeoParquet", _batches_of_runs(name, runs, flags), names)
    return OutlineSource("GeoParquet" if is_parquet else "Feather", batches(), names)

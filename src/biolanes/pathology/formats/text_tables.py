"""Tables in text: a column of WKT, QuIP's and HistomicsTK's contours, or a row for each vertex (Xenium, CosMx)."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from biolanes import InputError, flow
from biolanes.files.reading import TextInput
from biolanes.pathology.formats import columns, merscope, vertex_tables
from biolanes.pathology.formats.source import Batch, OutlineSource, next_size
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.shapes import OutlineError, simple_rings

BLOCK_BYTES = 1 << 21
LINES_BEFORE_HEADER = 50

_SEPARATORS = "\t;|,"
_WKT = re.compile(
    r"(SRID=\d+;)?\b((MULTI)?(POLYGON|POINT|LINESTRING)|GEOMETRYCOLLECTION)\s*[ZM]*\s*"
    r"(\([\s(]*([-+.\d]|NAN|POLY|MULTI|POINT)|EMPTY)",
    re.IGNORECASE,
)
_UNQUOTED_WKT = re.compile(rb"(?i)\b(MULTI|POLYGON|POINT|LINESTRING|GEOMETRY)[A-Z ]{0,20}\([^\r\n]*\)")
_LINE = re.compile(rb"[^\r\n]*(\r\n|\r|\n|$)")
_QUOTED = re.compile(r'"[^"]*"')


class _TableLayout(NamedTuple):
    """How a text table is laid out."""

    separator: str
    names: list[str]
    start: int  # the byte at which the rows start
    wkt: str | None = None  # the column that holds it
    unquoted: bool = False  # whether that column lacks quotes, although commas also separate the columns


def _fields(line: str, separator: str) -> list[str]:
    masked = _QUOTED.sub(lambda quoted: quoted[0].replace(separator, "\0"), line)
    return [field.replace("\0", separator).strip().strip('"') for field in masked.split(separator)]


def _distinct(names: list[str]) -> list[str]:
    """Replaces empty and repeated column names by their numbers."""
    return [name if name and name not in names[:at] else f"column {at + 1}" for at, name in enumerate(names)]


def _has_outlines(names: list[str]) -> bool:
    return bool(columns.find(names, (*columns.GEOMETRY, "coords_x")) or vertex_tables.find_axes(names))


def _quoted(rows: bytes) -> bytes:
    """Puts quotes round each WKT geometry."""
    return _UNQUOTED_WKT.sub(rb'"\g<0>"', rows)


def _with_wkt(line: str, header: _TableLayout | None, before: str, start: int) -> _TableLayout:
    """Completes the layout from the first row of WKT.

    If no header has been recognised, the line before is taken for one if it has as many fields.
    """
    line += '"' * (line.count('"') % 2)  # the geometry goes on in the next line
    absent_from = re.sub(r"SRID=\d+;|\(.*\)|\(.*", "", _QUOTED.sub("", line))
    separator = next((mark for mark in _SEPARATORS if mark in absent_from), "\t")
    if (
        unquoted := separator == ","
        and "(" in _QUOTED.sub("", line)
        and not _WKT.search("".join(_QUOTED.findall(line)))
    ):
        line = _quoted(line.encode()).decode()
    if header is None or len(header.names) == 1:
        names = _fields(before, separator)
        count = len(_fields(line, separator))
        header = _TableLayout(separator, _distinct(names if len(names) == count else [""] * count), start)
    fields = dict(zip(header.names, _fields(line, header.separator), strict=False))
    holding = [name for name, field in fields.items() if _WKT.match(field)]
    polygons = [name for name in holding if "polygon" in fields[name].lower()] or holding or header.names
    return header._replace(wkt=columns.find(polygons, columns.GEOMETRY) or polygons[0], unquoted=unquoted)


def _find_layout(name: str, head: bytes) -> _TableLayout:
    """Skips titles and empty rows, up to a header that names outlines or a row that holds WKT."""
    before = ""
    header = None
    for _, match in zip(range(LINES_BEFORE_HEADER), _LINE.finditer(head), strict=False):
        line = match[0].decode(errors="replace").rstrip("\r\n")
        if _WKT.search(line):
            return _with_wkt(line, header, before, match.start())
        if header is None and line.strip(_SEPARATORS + ' "'):
            layouts = (_TableLayout(mark, _distinct(_fields(line, mark)), match.end()) for mark in _SEPARATORS)
            before = line
            header = next((layout for layout in layouts if _has_outlines(layout.names)), None)
            if not header and vertex_tables.find_axes(names := line.split(" ")) and columns.find(names, columns.IDS):
                header = _TableLayout(" ", _distinct(names), match.end())
    if header is None:
        raise InputError(
            f"{name}: this is not a segmentation in a known format. A table needs a column of WKT, or columns such as "
            "cell_id, vertex_x and vertex_y"
        )
    return header


def _with_first_row(stream: TextInput, head: bytes) -> bytes:
    """Extends the head to the end of its first row of WKT, which for a region may take megabytes."""
    last = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
    if b"(" in head[last:] and not _WKT.search(head[:last].decode(errors="replace")):
        more = head[last:]
        while more and b"\n" not in more and b"\r" not in more:
            head += (more := stream.read(next_size(stream, len(head), BLOCK_BYTES)))
    return head


def _blocks(stream: TextInput, rest: bytes) -> Iterator[tuple[bytes, float | None]]:
    """Yields blocks of whole rows, each with the fraction of the file that has been read."""
    while more := stream.read(next_size(stream, len(rest), BLOCK_BYTES)):
        rest += more
        cut = rest.rfind(b"\n") + 1 or rest.rfind(b"\r") + 1
        if cut and np.count_nonzero(np.frombuffer(rest, np.uint8, cut) == ord('"')) % 2 == 0:
            yield rest[:cut], stream.fraction_read()
            rest = rest[cut:]
    yield rest, 1.0


def _parse(name: str, layout: _TableLayout, types: dict[str, Any], block: bytes) -> Any:
    """Parses the columns that `types` names. Empty rows with too few fields are skipped."""
    faults = []
    block = (_quoted(block) if layout.unquoted else block) or b"\n"
    text = block if block.isascii() else block.decode(errors="replace").encode()

    def handle_invalid_row(row: Any) -> str:
        if not row.text.strip(_SEPARATORS + ' "'):
            return "skip"
        faults.append(f"the row {row.text[:60]!r} has {row.actual_columns} fields, and not {row.expected_columns}")
        return "error"

    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=layout.names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=handle_invalid_row
            ),
            pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
        )
    except (pa.ArrowInvalid, OverflowError) as error:
        cause = f"{faults[0]}: it is truncated, or has a {layout.separator!r} outside quotes" if faults else error
        raise InputError(f"{name}: {cause}") from error


def _trimmed(table: Any) -> Any:
    return pa.Table.from_arrays([pc.ascii_trim_whitespace(column) for column in table.columns], table.column_names)


def _table(name: str, layout: _TableLayout, wanted: list[str], block: bytes) -> Any:
    """Parses the wanted columns as strings, and drops the rows that are empty in them and in the first column."""
    table = _trimmed(_parse(name, layout, dict.fromkeys([*wanted, layout.names[0]], pa.string()), block))
    filled = reduce(pc.or_, [pc.cast(pc.binary_length(column), pa.bool_()) for column in table.columns])
    return (table if pc.all(filled).as_py() else table.filter(filled)).select(list(dict.fromkeys(wanted)))


def _vertex_groups(
    name: str, layout: _TableLayout, vertices: vertex_tables.VertexColumns, block: bytes
) -> vertex_tables.VertexGroups:
    """Parses a block of vertices: as numbers if it can, and as strings if it has empty rows or decimal commas."""
    with suppress(InputError):
        types = dict.fromkeys(vertices.wanted, pa.string()) | dict.fromkeys(vertices.axes, pa.float64())
        if not (table := _parse(name, layout, types, block))[0].null_count:
            found = vertex_tables.vertex_groups(vertices, table)
            return found._replace(labels=_trimmed(found.labels))
    return vertex_tables.vertex_groups(vertices, _table(name, layout, vertices.wanted, block))


def _quip_rings(table: Any) -> Rings:
    values, starts = columns.numbers_in_strings(table[0], ":")
    if (starts % 2).any():
        raise OutlineError(
            int((starts % 2).argmax()) - 1, "it is truncated, or is neither WKT nor numbers as in [x:y:x:y...]"
        )
    return simple_rings(values[::2], values[1::2], starts // 2)


def _histomics_rings(table: Any) -> Rings:
    x, starts = columns.numbers_in_strings(table[0], ",")
    y, others = columns.numbers_in_strings(table[1], ",")
    if (starts != others).any():
        raise OutlineError(int((starts != others).argmax()) - 1, "its coords_x and coords_y differ in length")
    return simple_rings(x, y, starts)


def read(stream: TextInput, head: bytes, z_plane: int | None) -> OutlineSource:
    """Reads a table of any of the known kinds. `head` has been taken from the stream already."""
    name = stream.name
    head = _with_first_row(stream, head)
    layout = _find_layout(name, head)
    blocks = _blocks(stream, head[layout.start :])
    among = partial(columns.among, layout.names)
    labels = among(columns.IDS, columns.CLASSES, columns.OBJECT_TYPES)

    if layout.wkt and (depths := among(columns.DEPTHS)):
        wanted = [layout.wkt, *depths, *labels]
        parts = list(flow.map(lambda block: _table(name, layout, wanted, block[0]), blocks))
        return merscope.read(name, pa.concat_tables(parts)[depths[0]], parts, layout.wkt, z_plane)
    rings: Callable[[Any], Rings] | None = None
    if not layout.wkt and len(outlines := among(["coords_x"], ["coords_y"])) == 2:
        format = "HistomicsTK contours"
        rings = _histomics_rings
    elif not layout.wkt and among(["areainpixels"]) and (outlines := among(["polygon"])):
        format = "QuIP CSV"
        rings = _quip_rings
    elif not layout.wkt and (vertices := vertex_tables.find_columns(name, layout.names)):
        return vertex_tables.read(
            vertices, flow.map(lambda block: _vertex_groups(name, layout, vertices, block[0]), blocks)
        )
    else:
        format = "WKT table"
        outlines = [layout.wkt] if layout.wkt else among((*columns.GEOMETRY, "coords_x"))

    def parse(block: bytes, fraction: float | None) -> Batch:
        table = _table(name, layout, [*outlines, *labels], block)
        if rings is None:
            return columns.geometry_batch(table, outlines[0], "", fraction, table.drop_columns(outlines))
        return Batch(rings(table), table.drop_columns(outlines), fraction=fraction)

    return OutlineSource(
        format, (partial(parse, *block) for block in blocks), columns.names_of_batches, centres=rings is not None
    )

"""GeoJSON, HoVer-Net's JSON and Grand Challenge's, read in blocks that are parsed on every core."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.files.reading import TextInput
from biolanes.pathology.formats.kernels import json_records as kernels
from biolanes.pathology.formats.kernels import parsing, well_known
from biolanes.pathology.formats.kernels.words import VOCABULARY
from biolanes.pathology.formats.source import (
    FAULT_MESSAGES,
    OBJECTS_PER_BATCH,
    Batch,
    NestedObjectsError,
    OutlineSource,
    empty_rings,
    next_size,
    padded,
)
from biolanes.pathology.geometry.segmentation import Coded, Field
from biolanes.pathology.geometry.shapes import OutlineError, used_part

BLOCK_BYTES = 1 << 21
MOST_PREAMBLE_BYTES = 1 << 25

_OUTLINE_KEY = re.compile(rb'"(geometry|nucleusGeometry|coordinates|contour|path_points)"\s*:')
_FORMATS = {b"contour": "HoVer-Net JSON", b"path_points": "Grand Challenge JSON"}
_TYPE_MAP = re.compile(rb'"type_map"\s*:\s*(\{[^{}]*\})')
_TAIL_BYTES = 1 << 14
_CONTAINERS = {"features", "geometries", "nuc", "cells", "polygons"}


def _scan_braces(text: NDArray[np.uint8], end: int, depth: int, level: int) -> tuple[int, int]:
    """Returns the depth of braces at `end`, and the last place between two records, or 0 if there is none."""
    scan = np.array([(depth, 0)], kernels.BraceScan)
    kernels.find_cut(1, text, end, level, scan)
    return int(scan[0]["depth"]), int(scan[0]["cut"])


def read(stream: TextInput, head: bytes, nucleus: bool) -> OutlineSource:
    """Finds the dialect from the first outlines. `head` has been taken from the stream already."""
    while not (keys := list(islice(_OUTLINE_KEY.finditer(head), 8))):
        if len(head) > MOST_PREAMBLE_BYTES:
            raise InputError(f"{stream.name}: the first {MOST_PREAMBLE_BYTES:,} bytes of the JSON have no outlines")
        if not (more := stream.read(len(head))):
            return _without_records(stream.name, head)
        head += more
    # A record's properties may use the same words, but only deeper.
    text = padded(head[: keys[-1].start()])
    depth, key = min(((_scan_braces(text, key.start(), 0, 0)[0], key[1]) for key in keys), key=lambda found: found[0])
    if not 0 < depth <= kernels.DEEPEST:
        raise InputError(f"{stream.name}: its first outline is {'nested too deeply' if depth > 0 else 'malformed'}")
    dialect = kernels.Dialect(depth - 1, key in _FORMATS, nucleus, VOCABULARY)
    centres = key == b"contour"
    ends = [head]  # where the classes' names and colours may stand
    batches = _batches(stream, head, dialect, ends)
    names = partial(_names, ends if centres else [])
    return OutlineSource(_FORMATS.get(key, "GeoJSON"), batches, names, centres, ends=ends)


def from_features(features: list[Any], nucleus: bool) -> OutlineSource:
    """Makes a source of GeoJSON features that have been decoded already."""

    def batch(first: int) -> Batch:
        text = json.dumps(features[first : first + OBJECTS_PER_BATCH]).encode()
        return _parse(_Block(padded(text), len(text), 0, None, False), kernels.Dialect(0, False, nucleus, VOCABULARY))

    batches = [partial(batch, first) for first in range(0, len(features), OBJECTS_PER_BATCH)]
    return OutlineSource("GeoJSON with nested objects", batches, partial(_names, []))


def _without_records(name: str, text: bytes) -> OutlineSource:
    """Accepts JSON with no outlines only if it is an empty collection."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: the JSON is truncated or malformed before its first outline: {error}") from error
    if content and not (isinstance(content, dict) and any(not content[key] for key in _CONTAINERS & content.keys())):
        raise InputError(
            f"{name}: the JSON has no outlines in the form of GeoJSON, HoVer-Net, COCO, LabelMe, DSA or Grand Challenge"
        )
    return OutlineSource("JSON", [])


class _Block(NamedTuple):
    """Whole records, as they stand in the text between two cuts."""

    text: NDArray[np.uint8]
    end: int
    depth: int  # at its start
    fraction: float | None
    truncated: bool


def _batches(
    stream: TextInput, head: bytes, dialect: kernels.Dialect, ends: list[bytes]
) -> Iterator[Callable[[], Batch]]:
    """Cuts the text between records. The file's last bytes are appended to `ends`."""
    depth = 0
    is_list = head.lstrip().startswith(b"[")
    rest = memoryview(head)
    while True:
        size = len(rest) + next_size(stream, len(rest), BLOCK_BYTES)
        text = padded(rest, size)
        end = len(rest) + stream.readinto(text[len(rest) : size].data)
        text[end : end + parsing.TEXT_PADDING] = 0
        final_depth, cut = _scan_braces(text, end, depth, dialect.level)
        if end < size:
            ends.append(text[max(end - _TAIL_BYTES, 0) : end].tobytes())
            truncated = final_depth > 0 or (is_list and not text[cut:end].tobytes().rstrip().endswith(b"]"))
            yield partial(_parse, _Block(text, end, depth, 1.0, truncated), dialect)
            return
        rest = text[cut:end].data
        if cut:
            yield partial(_parse, _Block(text, cut, depth, stream.fraction_read(), False), dialect)
            depth = dialect.level


def _parse(block: _Block, dialect: kernels.Dialect) -> Batch:
    text = block.text
    end = block.end
    rings = empty_rings(end // 4, end // 8)
    states = np.zeros(1, parsing.State)
    state = states[0]
    ids, classes = np.empty((2, end + parsing.TEXT_PADDING), np.uint8)
    metadata = kernels.Metadata(ids, classes, np.empty(end // 8 + 1, np.uint8), np.empty(end // 8 + 1, np.int64))
    state["depth"] = block.depth
    kernels.parse_records(1, text, end, dialect, rings, metadata, states)
    count = int(state["objects"])
    fault = int(state["fault"])
    place = int(state["place"])
    if block.truncated and (not fault or end - place < parsing.TEXT_PADDING or fault == parsing.TRUNCATED):
        raise OutlineError(count, "the file is truncated there, or a closing bracket is missing")
    if fault == parsing.HIERARCHY:
        raise NestedObjectsError(count, FAULT_MESSAGES[fault])
    if fault:
        near = " ".join(text[place : min(place + 40, end)].tobytes().decode(errors="replace").split())
        raise OutlineError(count, f"{FAULT_MESSAGES[fault]}, at {near!r}")
    names = metadata.ids[: state["id_bytes"]].tobytes(), _coded(metadata.classes[: state["class_bytes"]], count)
    planes = metadata.planes[:count].copy() if metadata.planes[:count].max(initial=-1) >= 0 else None
    return Batch(used_part(rings, count), names, metadata.flags[:count].copy(), block.fraction, planes)


def _coded(text: NDArray[np.uint8], count: int) -> Coded:
    """Finds the distinct tokens among `count`, each of which ends with a zero byte, by their digests."""
    if len(text) == count:
        return Coded([b""], np.zeros(count, np.uint8))
    starts = np.append(0, np.flatnonzero(text == 0) + 1)
    digests = np.empty(count, np.uint64)
    well_known.digest(count, text, starts, digests)
    _, firsts, codes = np.unique(digests, return_index=True, return_inverse=True)
    return Coded([text[starts[first] : starts[first + 1] - 1].tobytes() for first in firsts], codes)


def _value(token: bytes) -> Any:
    """Decodes a string or a number. A list of names is joined as QuPath shows it."""
    if token.isdigit():
        return int(token) if len(token) < 19 else token.decode()
    if token.count(b'"') == 2 and b"\\" not in token:
        return token[1:-1].decode(errors="replace")
    try:
        values = json.loads(b"[" + token + b"]")
    except ValueError:
        return token.decode(errors="replace")
    return ": ".join(str(value) for value in values if value is not None).encode(errors="replace").decode() or None


def _type_map(ends: list[bytes]) -> dict[str, Any]:
    """Returns the names that CellViT's file gives to the numbers of its classes."""
    for match in filter(None, map(_TYPE_MAP.search, ends)):
        with suppress(ValueError):
            return json.loads(match[1])
    return {}


def _names(ends: list[bytes], batches: list[tuple[bytes, Coded]], field: Field) -> Any:
    if field == "ids":
        return [_value(token) if token else None for token in b"".join(ids for ids, _ in batches).split(b"\0")[:-1]]
    if not any(token for _, classes in batches for token in classes.values):
        return None
    type_map = _type_map(ends)
    classes = Coded.joined([classes for _, classes in batches]).renamed(_value)
    return classes.renamed(lambda value: str(type_map.get(str(value), value)))

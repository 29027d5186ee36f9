"""The keys and strings that mean something to the parser of JSON, in a hash table that a kernel can search."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.pathology.formats.kernels import parsing
from biolanes.pathology.geometry.kernels.layout import as_int64

# The flags of an object: which of QuPath's object types it has, and whether it has a nucleus outline
CELL = 1
DETECTION = 2
ANNOTATION = 4
HAS_NUCLEUS = 8

PLANES_PER_FRAME = 1 << 20
"""An object's plane is its z plus this many times its time point."""

# What a key, or a string, means
UNKNOWN, GEOMETRY_KEY, NUCLEUS_KEY, COORDINATES, GEOMETRIES, FEATURES, CONTOUR, PROPERTIES_KEY = range(8)
TYPE, ID, NAME, CLASS, CLASSIFICATION_KEY, OBJECT_TYPE, WITHOUT_AREA, MULTIPOLYGON = range(8, 16)
CHILDREN, PLANE_KEY, Z, T, LAYER = range(16, 21)
FLAG = 21  # a word that names an object type means this plus its flag

_WORDS = {
    GEOMETRY_KEY: "geometry",
    NUCLEUS_KEY: "nucleusGeometry",
    GEOMETRIES: "geometries",
    FEATURES: "features",
    COORDINATES: "coordinates",
    CONTOUR: "contour path_points",
    PROPERTIES_KEY: "properties",
    CHILDREN: "childObjects",
    PLANE_KEY: "plane",
    Z: "z",
    T: "t",
    LAYER: "layer",
    TYPE: "type",
    ID: "id cell_id",
    NAME: "name names",
    CLASS: "class class_name cell_type",
    CLASSIFICATION_KEY: "classification",
    OBJECT_TYPE: "objectType object_type",
    WITHOUT_AREA: "Point MultiPoint LineString MultiLineString",
    MULTIPOLYGON: "MultiPolygon",
    FLAG + CELL: "cell PathCellObject",
    FLAG + DETECTION: "detection PathDetectionObject",
    FLAG + ANNOTATION: "annotation tile tmaCore tma_core PathAnnotationObject PathTileObject TMACoreObject",
}
_SLOTS = 256


class Word(ln.Record):
    """A slot of the vocabulary's hash table."""

    head: int  # the word's first eight bytes
    tail: int  # its last eight
    length: int  # 0 in an empty slot
    meaning: int


def _vocabulary() -> np.ndarray:
    """Builds a hash table of the words, with linear probing."""
    table = np.zeros(_SLOTS, Word)
    for meaning, words in _WORDS.items():
        spellings = f"{words} {words.lower()} {words.upper()}" if meaning in (WITHOUT_AREA, MULTIPOLYGON) else words
        for word in spellings.encode().split():
            head = int.from_bytes(word[:8], "little")
            tail = int.from_bytes(word[-8:], "little")
            slot = (head ^ head >> 21 ^ len(word)) % _SLOTS
            while table[slot]["length"]:
                slot = (slot + 1) % _SLOTS
            table[slot] = head, tail, len(word), meaning
    return table


VOCABULARY = _vocabulary()


def meaning_of(text: Array1, start: int, length: int, vocabulary: Array1) -> int:
    """Looks up a word of the text in the vocabulary."""
    head = tail = as_int64(parsing.word_at(text, start))
    if length < 8:
        head = tail = head & ((1 << 8 * length) - 1)
    else:
        tail = as_int64(parsing.word_at(text, start + length - 8))
    slot = (head ^ head >> 21 ^ length) & (_SLOTS - 1)
    while vocabulary[slot].length:
        if vocabulary[slot].head == head and vocabulary[slot].tail == tail and vocabulary[slot].length == length:
            return vocabulary[slot].meaning
        slot = (slot + 1) & (_SLOTS - 1)
    return UNKNOWN

"""`Segmentation`: the objects on one slide, as outlines, as points or as a mask."""

import copy
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.geometry.kernels.layout import Shapes
from biolanes.pathology.geometry.shapes import centroids_of, take_shapes
from biolanes.pathology.geometry.transforms import Transform

if TYPE_CHECKING:
    from biolanes.pathology.geometry.masks import Mask

UNCLASSIFIED = "unclassified"

Field = Literal["ids", "classes"]
Names = Callable[[Field], Any]
"""Returns that field for all of a file's objects: a sequence, `Coded` values or None. Most runs never decode ids."""


class Coded(NamedTuple):
    """A column with few distinct values, such as classes. Element i is `values[codes[i]]`."""

    values: list[Any]
    codes: NDArray[Any]

    @classmethod
    def of(cls, column: Iterable[Any]) -> "Coded":
        code_of: dict[Any, int] = {}
        codes = np.array([code_of.setdefault(value, len(code_of)) for value in column], np.int32)
        return cls(list(code_of), codes)

    @classmethod
    def joined(cls, parts: Sequence["Coded"]) -> "Coded":
        """Joins columns end to end."""
        merged = cls.of(value for part in parts for value in part.values)
        tables = np.split(merged.codes, np.cumsum([len(part.values) for part in parts], dtype=int))
        codes = [table[part.codes] for table, part in zip(tables, parts, strict=False)]
        return cls(merged.values, np.concatenate([np.empty(0, np.int32), *codes]))

    def renamed(self, name_of: Callable[[Any], Any]) -> "Coded":
        """Changes each value. Those that become equal get one code."""
        merged = Coded.of(map(name_of, self.values))
        return Coded(merged.values, merged.codes[self.codes])


def class_name(value: Any) -> str:
    """Gives one spelling to a class that two programs write differently, such as 2 and 2.0."""
    name = unicodedata.normalize("NFC", str(value)).strip()
    return UNCLASSIFIED if name in ("", "None", "nan") else re.sub(r"^(\d+)\.0$", r"\1", name)


def class_key(name: str) -> str:
    """Returns what the names of one class share, whatever their letter case and the marks between their words."""
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])", " ", name.casefold())


class Segmentation:
    """The objects of one file or array, as `read` gives them. It can stand for that source in any number of calls.

    Attributes:
        name: What messages call it.
        format: What it was read as, with the choices that were taken.
        warnings: What was repaired or left out.
        repairs: How many outlines crossed themselves, so that non-zero winding decided their area.
        numbers: Each object's place in the source, from 0.
        are_points: Whether the objects are point annotations, which have no area.
        placement: The map that the file gives from its coordinates to those of the slide, if any.
        ignored: The regions that the file says are not to be scored, if any.
    """

    def __init__(self, name: str, format: str, content: "Shapes | Mask", names: Names, numbers: NDArray[Any]) -> None:
        self.name = name
        self.format = format
        self.numbers = numbers
        self.warnings: list[str] = []
        self.repairs = 0
        self.are_points = False
        self.placement: Transform | None = None
        self.ignored: Segmentation | None = None
        self.is_from_qupath = False
        self.source_planes: NDArray[np.int64] | None = None  # of every object of the source
        self.sign = ""  # for a study to decide by: a `label_images.Sign`, or what `multipolygons` found
        self.by_class: Callable[[], Segmentation] | None = None  # each class's own objects, where channels give them
        self._names = names
        self._hold(content)

    def _hold(self, content: "Shapes | Mask") -> None:
        self.mask = None if isinstance(content, Shapes) else content
        self.areas: NDArray[np.float64] = content.areas
        self._shapes = content if isinstance(content, Shapes) else None
        # Not cached properties, whose lock in Python 3.11 is shared by all instances.
        self._known: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.areas)

    def __repr__(self) -> str:
        return f"<Segmentation {self.name}: {len(self):,} objects ({self.format})>"

    @property
    def is_volume(self) -> bool:
        return self.mask is not None and self.mask.planes.kind == "volume"

    @property
    def planes(self) -> NDArray[np.int64] | None:
        """The z plane of each outline, if the file gives any."""
        return None if self.source_planes is None else self.source_planes[self.numbers]

    @property
    def shapes(self) -> Shapes:
        """The outlines. A mask's are traced when they are first needed."""
        if self._shapes is None:
            assert self.mask is not None
            if self.is_volume:
                raise InputError(f"{self.name} is a 3D volume, and this needs outlines. Choose a plane with --z-plane")
            self._shapes = self.mask.traced()
        return self._shapes

    @property
    def ids(self) -> NDArray[Any]:
        """The source's own ids, as integers or as strings. Where it has none, objects are numbered from 1."""
        if "ids" not in self._known:
            self._known["ids"] = self._decoded_ids()
        return self._known["ids"]

    def _decoded_ids(self) -> NDArray[Any]:
        given = self._names("ids")
        if isinstance(given, np.ndarray) and given.dtype.kind in "iu":
            return given[self.numbers]
        numbers = self.numbers.tolist()
        ids = [number + 1 if given is None or given[number] is None else given[number] for number in numbers]
        if all(type(value) is int and abs(value) < 2**63 for value in ids):
            return np.array(ids, np.int64)
        return np.array(list(map(str, ids)), object)

    @property
    def coded_classes(self) -> Coded | None:
        """The objects' classes, or None if no object has one."""
        if "classes" not in self._known:
            self._known["classes"] = self._decoded_classes()
        return self._known["classes"]

    def _decoded_classes(self) -> Coded | None:
        if (given := self._names("classes")) is None:
            return None
        coded = given if isinstance(given, Coded) else Coded.of(map(str, given))
        coded = Coded(coded.values, coded.codes[self.numbers]).renamed(class_name)
        present = np.flatnonzero(np.bincount(coded.codes))
        return coded if {coded.values[code] for code in present} - {UNCLASSIFIED} else None

    @property
    def classes(self) -> NDArray[np.object_] | None:
        """Each object's class as a string, or None if no object has one."""
        coded = self.coded_classes
        return None if coded is None else np.array(coded.values, object)[coded.codes]

    def centroids(self, objects: Any = np.s_[:]) -> NDArray[np.float64]:
        """The x and y of the centres of area of some objects, or of all. In a volume they have a z too."""
        if self.mask is not None:
            return self.mask.centroids[objects]
        if self.are_points:
            return self.shapes.boxes[objects, :2]
        return centroids_of(take_shapes(self.shapes, objects))

    def with_content(self, content: "Shapes | Mask", objects: Any = np.s_[:]) -> "Segmentation":
        """Returns a copy in which `objects` have these outlines, and the others are gone."""
        changed = copy.copy(self)
        changed._hold(content)
        changed.numbers = self.numbers[objects]
        changed.warnings = list(self.warnings)
        changed.by_class = None
        return changed

    def with_classes(self, classes: Coded) -> "Segmentation":
        """Returns a copy whose objects have these classes."""
        ids = self._names
        codes = np.zeros(int(self.numbers.max(initial=-1)) + 1, np.int32)
        codes[self.numbers] = classes.codes
        changed = self.with_content(self.mask or self.shapes)
        changed._names = lambda field: ids(field) if field == "ids" else Coded(classes.values, codes)
        changed._known["classes"] = classes if set(classes.values) - {UNCLASSIFIED} else None
        return changed

    def take(self, objects: NDArray[Any]) -> "Segmentation":
        """Returns the objects with these indices."""
        if self._shapes is None and self.mask is not None and not self.is_volume and 4 * len(objects) < len(self):
            distinct, places = np.unique(objects, return_inverse=True)
            return self.with_content(take_shapes(self.mask.of_objects(distinct).traced(), places), objects)
        return self.with_content(take_shapes(self.shapes, objects), objects)

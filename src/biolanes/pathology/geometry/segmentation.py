"""`Segmentation`: the objects on one slide, as outlines or as a mask."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry.kernels.layout import Shapes
from biolanes.pathology.geometry.shapes import centroids_of, take_shapes

if TYPE_CHECKING:
    from biolanes.pathology.geometry.masks import Mask

UNCLASSIFIED = "unclassified"

Names = Callable[[], tuple[Sequence[Any] | NDArray[Any] | None, Sequence[Any] | NDArray[Any] | None]]
"""Returns the ids and the classes of all of a file's objects, or None for either. Most runs never decode them."""


def _class_name(text: str) -> str:
    """Gives one spelling to a class that two programs write differently, such as 2 and 2.0."""
    name = unicodedata.normalize("NFC", text).strip()
    return UNCLASSIFIED if name in ("", "None", "nan") else re.sub(r"^(\d+)\.0$", r"\1", name)


class Segmentation:
    """The objects of one file or array, as `read` gives them. It can stand for that source in any number of calls.

    Attributes:
        name: What messages call it.
        format: What it was read as, with the choices that were taken.
        warnings: What was repaired or left out.
        repairs: How many outlines crossed themselves, so that non-zero winding decided their area.
        numbers: Each object's place in the source, from 0.
    """

    def __init__(self, name: str, format: str, content: "Shapes | Mask", names: Names, numbers: NDArray[Any]) -> None:
        self.name = name
        self.format = format
        self.numbers = numbers
        self.warnings: list[str] = []
        self.repairs = 0
        self.mask = None if isinstance(content, Shapes) else content
        self._shapes = content if isinstance(content, Shapes) else None
        self._names = names
        self.areas: NDArray[np.float64] = content.areas

    def __len__(self) -> int:
        return len(self.areas)

    def __repr__(self) -> str:
        return f"<Segmentation {self.name}: {len(self):,} objects ({self.format})>"

    @property
    def shapes(self) -> Shapes:
        """The outlines. A mask's are traced when they are first needed."""
        if self._shapes is None:  # not a cached_property, whose lock in Python 3.11 would be held across steps
            assert self.mask is not None
            self._shapes = self.mask.traced()
        return self._shapes

    @cached_property
    def _all_names(self) -> tuple[Any, Any]:
        return self._names()

    @cached_property
    def ids(self) -> NDArray[Any]:
        """The source's own ids, as integers or as strings. Where it has none, objects are numbered from 1."""
        given = self._all_names[0]
        if isinstance(given, np.ndarray) and given.dtype.kind in "iu":
            return given[self.numbers]
        numbers = self.numbers.tolist()
        ids = [number + 1 if given is None or given[number] is None else given[number] for number in numbers]
        if all(type(value) is int and abs(value) < 2**63 for value in ids):
            return np.array(ids, np.int64)
        return np.array(list(map(str, ids)), object)

    @cached_property
    def classes(self) -> NDArray[np.object_] | None:
        """Each object's class as a string, or None if no object has one."""
        given = self._all_names[1]
        if given is None:
            return None
        name_of = cache(_class_name)
        names = [name_of(str(given[number])) for number in self.numbers.tolist()]
        return np.array(names, object) if set(names) - {UNCLASSIFIED} else None

    def centroids(self, objects: Any = np.s_[:]) -> NDArray[np.float64]:
        """The x and y of the centres of area of some objects, or of all."""
        if self.mask is not None:
            return self.mask.centroids[objects]
        return centroids_of(take_shapes(self.shapes, objects))

    def with_content(self, content: "Shapes | Mask", objects: Any = np.s_[:]) -> "Segmentation":
        """Returns a copy in which `objects` have these outlines, and the others are gone."""
        changed = Segmentation(self.name, self.format, content, self._names, self.numbers[objects])
        changed.warnings = list(self.warnings)
        changed.repairs = self.repairs
        return changed

    def take(self, objects: NDArray[Any]) -> "Segmentation":
        """Returns the objects with these indices."""
        return self.with_content(take_shapes(self.shapes, objects), objects)

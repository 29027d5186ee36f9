"""Item collections: the named, write-once data of a graph."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from biolanes.flow.jobs import label

Count = int | Callable[..., int]
"""A number, or a function from a tag to one."""

UNWRITTEN: Any = object()


class GraphError(RuntimeError):
    """A graph that can't run as written: a double write, a missing item or a cycle."""


def written_twice(item: Item, first: str, second: str) -> GraphError:
    return GraphError(f"{item!r} is written twice: by {first} and by {second}")


def call_with_tag(function: Callable[..., Any], tag: Hashable) -> Any:
    """Call a tag function: the parts of a tuple are separate arguments."""
    return function(*tag) if isinstance(tag, tuple) else function(tag)


def count_for(count: Count, tag: Hashable) -> int:
    return call_with_tag(count, tag) if callable(count) else count


def read_only(value: Any, depth: int = 4) -> Any:
    """`value` with read-only views for its arrays, also inside tuples, lists and dicts, down to `depth` levels.

    What holds no writable array is not copied. The depth bounds the work on containers that share or hold each other.
    """
    if isinstance(value, np.ndarray):
        if value.flags.writeable:
            value = value.view()
            value.setflags(write=False)
        return value
    kind = type(value)
    if not depth or not (kind in (tuple, list, dict) or (isinstance(value, tuple) and hasattr(kind, "_make"))):
        return value
    parts = value.values() if kind is dict else value
    views = [read_only(part, depth - 1) for part in parts]
    if all(map(operator.is_, views, parts)):
        return value
    return dict(zip(value, views, strict=True)) if kind is dict else getattr(kind, "_make", kind)(views)


class Item(tuple["Items", Any]):
    """The name of one item, as `collection[tag]` gives it."""

    __slots__ = ()

    collection = property(operator.itemgetter(0))
    tag = property(operator.itemgetter(1))

    def __repr__(self) -> str:
        return label(self.collection.name, self.tag, "[]")


class Items:
    """A collection of items. `collection[tag]` names one; any hashable value is a tag."""

    __iter__ = None  # or Python would count through __getitem__ for ever
    total: Reduction | None = None  # set if these are the parts of a reduction

    def __init__(self, name: str, readers: Count | None) -> None:
        self.name = name
        self.readers = readers

    def __getitem__(self, tag: Hashable) -> Item:
        return Item((self, tag))

    def __repr__(self) -> str:
        return f"<items {self.name}>"


class Reduction(Items):
    """Items that many steps contribute to: `total[tag]` combines `total.part(tag, 0)`, `total.part(tag, 1)`, ..."""

    def __init__(self, name: str, combine: Callable[[Any, Any], Any], parts: Count, readers: Count | None) -> None:
        super().__init__(name, readers)
        self.combine = combine
        self.parts = parts
        self._parts = Items(f"{name}.part", 0)
        self._parts.total = self

    def part(self, tag: Hashable, index: int) -> Item:
        """What a step writes to make contribution number `index` to `self[tag]`."""
        return self._parts[tag, index]


class Fold:
    """The partial result of one item of a reduction.

    Parts are combined in the order of their numbers, so that rounding does not depend on the schedule, and as soon
    as their turn comes, so that they need not all be in memory at once.
    """

    __slots__ = ("early", "item", "lock", "next", "parts", "reduction", "value")

    def __init__(self, reduction: Reduction, tag: Hashable) -> None:
        self.reduction = reduction
        self.item = reduction[tag]
        self.parts = count_for(reduction.parts, tag)
        self.next = 0
        self.early: dict[int, Any] = {}  # parts that have come before their turn
        self.value = UNWRITTEN
        self.lock = threading.Lock()

    def add(self, index: int, value: Any) -> Any:
        """Take a part. Returns the total if it was the last, and otherwise `UNWRITTEN`."""
        part = self.reduction.part(self.item.tag, index)
        if index not in range(self.parts):
            raise GraphError(f"{part!r} is written, but {self.item!r} has parts 0 to {self.parts - 1}")
        with self.lock:
            if index < self.next or index in self.early:
                raise GraphError(f"{part!r} is written twice")
            self.early[index] = value
            while self.next in self.early:
                value = self.early.pop(self.next)
                self.value = self.reduction.combine(self.value, value) if self.next else value
                self.next += 1
            if self.next < self.parts:
                return UNWRITTEN
            total = self.value
            self.value = UNWRITTEN
            return total

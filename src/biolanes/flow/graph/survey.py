"""Finds each item's last use before a run, at the price of keeping the tags and a byte for each use."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from biolanes.flow.graph.define import Mentions, Step
from biolanes.flow.graph.items import GraphError, Item
from biolanes.flow.jobs import label

REMEMBERED = 1 << 14
"""Steps whose tag functions are called only once. That saves a tenth of a step's cost, and takes 500 bytes."""


class _IntegerTags:
    """Tags that are tuples of small integers, at four bytes for each integer in place of an object for each tag."""

    def __init__(self, parts: int) -> None:
        self.parts = parts
        self.numbers = array("i")

    def __len__(self) -> int:
        return len(self.numbers) // self.parts

    def __getitem__(self, index: int) -> tuple[int, ...]:
        return tuple(self.numbers[index * self.parts : (index + 1) * self.parts])

    def take(self, tags: list[Any]) -> bool:
        """Append the tags if they would all come back exactly as they are."""
        if not all(type(tag) is tuple and len(tag) == self.parts for tag in tags):
            return False
        numbers = list(chain.from_iterable(tags))
        if not all(type(number) is int and abs(number) < 1 << 31 for number in numbers):
            return False
        self.numbers.extend(numbers)
        return True


def _stored(tags: Iterable[Hashable]) -> Sequence[Hashable] | _IntegerTags:
    if isinstance(tags, range | tuple):
        return tags
    rest = iter(tags)
    block = list(islice(rest, REMEMBERED + 1))
    if len(block) <= REMEMBERED or type(block[0]) is not tuple or not block[0]:
        return [*block, *rest]
    packed = _IntegerTags(len(block[0]))
    while block and packed.take(block):
        block = list(islice(rest, 4096))
    return [*map(packed.__getitem__, range(len(packed))), *block, *rest] if block else packed


class Survey:
    """The order in which a run admits its steps, and whether each item that they mention is mentioned again later.

    The tags are gone through backwards with the set of items that later steps mention. An item leaves the set at its
    writer, which keeps the set as small as the run's live data. A reader that comes before the writer is then marked
    as last by mistake, but it can't run until the writer has been admitted, and that renews the mark.
    """

    def __init__(self, tags: Mapping[Step, Iterable[Hashable]], given: Container[Item]) -> None:
        self.tags = [(step, _stored(each)) for step, each in tags.items()]
        self.is_last = bytearray()
        """A stack. Popping gives, for each step in order, a mark for each input and then each output."""
        later: set[Item] = set()
        written = array("q")
        mark = self.is_last.append
        self.remembered: deque[Mentions] = deque()
        """A stack of the first steps' mentions."""
        still_to_see = sum(len(each) for _, each in self.tags)
        for step, tag in self.order(backwards=True):
            inputs, _, outputs, _ = mentions = step.mentions(tag)
            if still_to_see <= REMEMBERED:
                self.remembered.append(mentions)
            still_to_see -= 1
            for item in reversed(outputs):
                mark(item not in later)
                written.append(hash(item))
                if item in given:
                    raise written_twice(item, "the run's items", label(step.name, tag))
                later.discard(item)
            for item in reversed(inputs):
                mark(item not in later)
                later.add(item)
        self._refuse_double_writes(written)

    def order(self, backwards: bool = False) -> Iterator[tuple[Step, Hashable]]:
        """One tag of each step in turn, so that the stages of a pipeline advance together."""
        direction = -1 if backwards else 1
        kinds = self.tags[::direction]
        for index in range(max((len(tags) for _, tags in kinds), default=0))[::direction]:
            for step, tags in kinds:
                if index < len(tags):
                    yield step, tags[index]

    def _refuse_double_writes(self, written: array[int]) -> None:
        hashes = np.frombuffer(written, np.int64)
        hashes.sort()
        suspects = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
        writers: dict[Item, str] = {}
        for step, tag in self.order() if suspects else ():
            for item in step.mentions(tag)[2]:
                if hash(item) in suspects:
                    if item in writers:
                        raise written_twice(item, writers[item], label(step.name, tag))
                    writers[item] = label(step.name, tag)


def written_twice(item: Item, first: str, second: str) -> GraphError:
    return GraphError(f"{item!r} is written twice: by {first} and by {second}")

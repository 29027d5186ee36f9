"""Finds each item's last use before a run, at the price of keeping the tags and a byte for each use."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping

import numpy as np

from biolanes.flow.graph.items import Item, written_twice
from biolanes.flow.graph.steps import Dependences, Step
from biolanes.flow.jobs import label

REMEMBERED = 1 << 14
"""For so many steps, the results of the tag functions are kept. Each takes 500 bytes and saves a tenth of its cost."""


class LastUses:
    """The order in which a run admits its steps, and whether each item that they mention is mentioned again later.

    The tags are gone through backwards with the set of items that later steps mention. An item leaves the set at its
    writer, which keeps the set as small as the run's live data. A reader that comes before the writer is then marked
    as last by mistake, but it can't run until the writer has been admitted, and that renews the mark.
    """

    def __init__(self, tags: Mapping[Step, Iterable[Hashable]], given: Container[Item]) -> None:
        self.tags = [(step, each if isinstance(each, range | tuple) else list(each)) for step, each in tags.items()]
        self.is_last = bytearray()
        """A stack. Popping gives, for each step in order, a mark for each input and then each output."""
        later: set[Item] = set()
        written = array("q")
        mark = self.is_last.append
        self.remembered: deque[Dependences] = deque()
        """A stack of the first steps' dependences."""
        still_to_see = sum(len(each) for _, each in self.tags)
        for step, tag in self.order(backwards=True):
            dependences = step.dependences(tag)
            inputs, _, outputs, _ = dependences
            if still_to_see <= REMEMBERED:
                self.remembered.append(dependences)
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
            _, _, outputs, _ = step.dependences(tag)
            for item in outputs:
                if hash(item) in suspects:
                    if item in writers:
                        raise written_twice(item, writers[item], label(step.name, tag))
                    writers[item] = label(step.name, tag)

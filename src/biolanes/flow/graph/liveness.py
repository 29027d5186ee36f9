"""The state of one graph run: which items exist, who waits for them, and when they can be freed.

Nothing here locks or runs a step. `execute.py` does both.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from biolanes.flow.graph.items import UNWRITTEN, Fold, GraphError, Item, Reduction, count_for, written_twice
from biolanes.flow.graph.steps import Dependences, Step
from biolanes.flow.jobs import label
from biolanes.flow.tasks import PortableTask

UNKNOWN = -1


class Entry:
    """One item, from its first mention until it is freed."""

    __slots__ = ("__weakref__", "given", "item", "readers", "to_come", "value", "view", "waiting", "wanted", "writer")

    def __init__(self, item: Item, to_come: int) -> None:
        self.item = item
        self.value = UNWRITTEN
        self.view = UNWRITTEN  # the value with read-only arrays, once a step has read it
        self.to_come = to_come  # reads that may still be admitted, or UNKNOWN
        self.readers = 0  # admitted and unfinished
        self.waiting: list[Instance] = []
        self.writer: Instance | None = None
        self.given = False  # it is one of the items that the run starts with
        self.wanted = False  # the run returns it


class Feed:
    """Tags that have yet to be admitted."""

    def __init__(
        self, tags: Iterator[tuple[Step, Hashable]] | None, remembered: deque[Dependences] | None = None
    ) -> None:
        self.tags = tags  # None once they have run out
        self.remembered = remembered
        self.unfinished = 0  # steps that were admitted from here


class Instance(PortableTask):
    """A step with one tag."""

    __slots__ = ("consumed", "feed", "inputs", "missing", "outputs", "single", "step", "tag", "targets")
    inputs: list[Entry]
    targets: list[Entry]  # of the outputs that are not parts of a reduction
    outputs: Sequence[Item]
    consumed: Sequence[Item]
    single: bool  # it returns its one output's value, and not a sequence
    missing: int  # inputs that are not yet written

    def __init__(self, job: Any, step: Step, tag: Hashable, feed: Feed) -> None:
        self.job = job
        self.step = step
        self.tag = tag
        self.feed = feed

    def run(self) -> None:
        if self.job.error is None:
            try:
                outcome = self.job.compute(self)
            except BaseException as error:
                self.fail(error)
            else:
                self.finish(outcome)

    def compute(self) -> Any:
        return self.job.compute(self)

    def collect(self, outcome: Any) -> Any:
        return self.job.collect(self, *outcome)

    def finish(self, outcome: Any) -> None:
        try:
            self.job.finish(self, *outcome)
        except BaseException as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.job.fail(error)

    def __repr__(self) -> str:
        return label(self.step.name, self.tag)


class Liveness:
    """The items of a run and the steps that wait for them.

    An item's last read is known from `is_last`, the marks of `LastUses`, or without those from its collection's
    `readers`. Steps that would add to the live items are held back while there are `limit` of them.
    """

    def __init__(self, given: Mapping[Item, Any], want: Sequence[Item], is_last: bytearray | None, limit: int) -> None:
        self.entries: dict[Item, Entry] = {}
        self.folds: dict[tuple[Reduction, Hashable], Fold] = {}
        self.is_last = is_last
        self.live = 0  # items that steps have made or are about to, and that will be freed
        self.limit = limit
        self.held: deque[Instance] = deque()  # ready, but they would add to too many live items
        self.in_flight = 0  # queued or running
        self.emitters = 0  # unfinished steps that may emit tags
        self.closed = False  # no more steps can be admitted
        for item, value in given.items():
            entry = self._enter(item)
            entry.value = value
            entry.given = True
        for item in want:
            (self.entries.get(item) or self._enter(item)).wanted = True

    def admit(self, instance: Instance, inputs: Sequence[Item], ready: list[Instance]) -> None:
        """Add a step to the run, and to `ready` if it can start."""
        entries = self.entries
        is_last = self.is_last
        missing = 0
        instance.inputs = []
        instance.targets = []
        for item in inputs:
            entry = entries.get(item) or self._enter(item)
            if is_last is not None:
                entry.to_come = is_last.pop() - 1
            elif entry.to_come > 0:
                entry.to_come -= 1
            elif entry.to_come == 0:
                raise GraphError(f"{instance!r} reads {item!r}, which has more reads than its `readers` allows")
            entry.readers += 1
            instance.inputs.append(entry)
            if entry.value is UNWRITTEN:
                entry.waiting.append(instance)
                missing += 1
        for item in instance.outputs:
            to_come = None if is_last is None else is_last.pop() - 1
            if item.collection.total is None:
                entry = entries.get(item) or self._enter(item)
                if entry.writer is not None or entry.given or type(item.collection) is Reduction:
                    first = repr(entry.writer) if entry.writer else "the run's items" if entry.given else "its parts"
                    raise written_twice(item, first, repr(instance))
                entry.writer = instance
                entry.to_come = entry.to_come if to_come is None else to_come
                instance.targets.append(entry)
        instance.missing = missing
        instance.feed.unfinished += 1
        self.emitters += instance.step.emits
        if not missing:
            self._start(instance, ready)

    def finish(self, instance: Instance, values: Sequence[Any], ready: list[Instance]) -> None:
        """Record the values of a step's targets, and free the inputs that it was the last to read."""
        for entry in instance.inputs:
            entry.readers -= 1
            if not entry.readers and not entry.to_come:
                self._free(entry)
        for entry, value in zip(instance.targets, values):  # noqa: B905
            self._put(entry, value, ready)
        instance.inputs = _NONE
        instance.targets = _NONE
        instance.feed.unfinished -= 1
        self.emitters -= instance.step.emits
        self.in_flight -= 1
        if self.held:
            self.release_held(ready)

    def put_total(self, item: Item, value: Any, ready: list[Instance]) -> None:
        entry = self.entries.get(item) or self._enter(item)
        if entry.given:
            raise written_twice(item, "the run's items", "its parts")
        self.live += not entry.wanted
        self._put(entry, value, ready)

    def release_held(self, ready: list[Instance]) -> None:
        while self.held and self.live < self.limit:
            self._queue(self.held.popleft(), ready)

    def awaits_readers(self) -> bool:
        """Whether most live items are known to be waiting for steps that have yet to be admitted."""
        if self.is_last is None:
            return False
        made = (entry for entry in self.entries.values() if entry.value is not UNWRITTEN and not entry.given)
        return 2 * sum(not entry.readers and not entry.wanted for entry in made) > self.live

    def close(self) -> None:
        """No more steps can come, so every item's readers are now known."""
        self.closed = True
        for entry in list(self.entries.values()):
            entry.to_come = 0
            if not entry.readers and entry.value is not UNWRITTEN:
                self._free(entry)

    def diagnose(self, reader: str, entry: Entry) -> GraphError:
        """Why `entry` is unwritten, when nothing is left to run."""
        path: dict[Instance, Entry] = {}
        while (writer := entry.writer or self._part_writer(entry.item)) is not None:
            if writer in path:
                cycle = list(path.items())[list(path).index(writer) :]
                links = [f"{instance!r} reads {read.item!r}, written by " for instance, read in cycle]
                shown = links if len(links) <= 8 else [*links[:4], f"... ({len(links) - 7} more) ... ", *links[-3:]]
                return GraphError(f"the graph has a cycle: {''.join(shown)}{writer!r}")
            reader = repr(writer)
            entry = next(each for each in writer.inputs if each.value is UNWRITTEN)
            path[writer] = entry
        item = entry.item
        if type(item.collection) is Reduction:
            return GraphError(f"{reader} needs {item!r}, but no step writes {self._missing_part(item)!r}")
        counted = self.is_last is None and item.collection.readers is not None
        hint = " (or it has more reads than its `readers` allows)" if counted else ""
        return GraphError(f"{reader} needs {item!r}, which is not given and which no step writes{hint}")

    def _missing_part(self, item: Item) -> Item:
        reduction, tag = item
        assert isinstance(reduction, Reduction)
        return reduction.part(tag, fold.next if (fold := self.folds.get((reduction, tag))) else 0)

    def _part_writer(self, item: Item) -> Instance | None:
        if type(item.collection) is not Reduction:
            return None
        part = self._missing_part(item)
        return next((step for entry in self.entries.values() for step in entry.waiting if part in step.outputs), None)

    def _enter(self, item: Item) -> Entry:
        readers = item.collection.readers if self.is_last is None else None
        entry = self.entries[item] = Entry(item, UNKNOWN if readers is None else count_for(readers, item.tag))
        return entry

    def _put(self, entry: Entry, value: Any, ready: list[Instance]) -> None:
        entry.value = value
        for instance in entry.waiting:
            instance.missing -= 1
            if not instance.missing:
                self._start(instance, ready)
        entry.waiting = _NONE
        if not entry.readers and (not entry.to_come or self.closed):
            self._free(entry)

    def _free(self, entry: Entry) -> None:
        if not entry.wanted:
            del self.entries[entry.item]
            entry.value = None
            entry.view = None
            self.live -= not entry.given

    def _start(self, instance: Instance, ready: list[Instance]) -> None:
        """Queue a step whose inputs are all written, or hold it back if it would add to too many live items."""
        if self.live >= self.limit or self.held:
            growth = 0
            for entry in instance.targets:
                growth += not entry.wanted
            for entry in instance.inputs:
                growth -= not entry.given
            if growth > 0:
                self.held.append(instance)
                return
        self._queue(instance, ready)

    def _queue(self, instance: Instance, ready: list[Instance]) -> None:
        for entry in instance.targets:
            self.live += not entry.wanted
        self.in_flight += 1
        ready.append(instance)


_NONE: Any = ()

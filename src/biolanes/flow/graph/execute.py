"""Runs a graph.

The caller admits tags, a window at a time, and sleeps in between. A worker that finishes a step queues the steps
that this made ready at its own seat. When nothing is queued or running, the caller widens the window, or lets held
steps go, or else knows that the run is over or stuck: so a faulty graph gives an error, never a hang.
"""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from time import sleep
from typing import Any

from biolanes.flow import blas
from biolanes.flow.device import current_device
from biolanes.flow.device.residency import OnDevice
from biolanes.flow.graph.items import UNWRITTEN, Fold, GraphError, Item, call_with_tag, read_only
from biolanes.flow.graph.last_uses import LastUses
from biolanes.flow.graph.liveness import Entry, Feed, Instance, Liveness
from biolanes.flow.graph.steps import EMITTED, GraphSpec, Step
from biolanes.flow.jobs import Job, Scope, checked_cost, current_job
from biolanes.flow.maps import AHEAD_PER_THREAD, checked_ahead
from biolanes.flow.tasks import HERE, is_on_device, stop_if_cancelled

Emitted = list[tuple[Step, Hashable]]

WINDOW = 512
"""The most unfinished steps that each feed may have, at the start of a run."""

WIDEST_FOR_PARALLELISM = 8192
"""How far that window grows if the only reason to widen it is that workers are idle."""


class Execution(Job):
    """One run of a graph."""

    def __init__(
        self, scope: Scope, graph: GraphSpec, given: Mapping[Item, Any], want: list[Item], ahead: int | None
    ) -> None:
        super().__init__(scope, graph.name)
        self.graph = graph
        self.given = given
        self.want = want
        self.ahead = checked_ahead(ahead) or AHEAD_PER_THREAD * self.scheduler.width
        self.window = max(WINDOW, 2 * self.ahead)
        self.feeds: list[Feed] = []  # that have tags left
        self.emitted = Feed(None)
        self.lock = threading.Lock()
        self.own_queue: deque[Instance] | None = deque()  # until there are workers to give steps to
        self.error: BaseException | None = None
        self.has_devices = self.scheduler.has_devices  # false for a graph that is nested in a device's step
        self.has_readers = any(step.reads or step.consumes for step in graph.steps)

    def complete(self, tags: Mapping[Step, Iterable[Hashable]]) -> list[Any]:
        """Run each step for its tags, and return the wanted values."""
        counted = all(collection.readers is not None for collection in self.graph.collections)
        if counted or not self.has_readers or any(step.emits for step in tags):
            self.feeds = [Feed(zip(repeat(step), each)) for step, each in tags.items()]
            self.liveness = Liveness(self.given, self.want, None, self.ahead if self.has_readers else 1 << 62)
        else:
            last_uses = LastUses(tags, self.given)
            self.feeds = [Feed(last_uses.order(), last_uses.remembered)]
            self.liveness = Liveness(self.given, self.want, last_uses.is_last, self.ahead)
        blas.hold()
        try:
            with self:
                while self._admit_steps():
                    self._work_or_wait()
                    if self.error is not None:
                        raise self.error
                return self._results()
        finally:
            blas.release()
            self.liveness.entries.clear()  # they refer to this job and it to them, and need not wait for the collector

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.scheduler.notify(self)

    def _admit_steps(self) -> bool:
        """Admit what the window allows, and get a stalled run going. Returns whether any step is in flight."""
        liveness = self.liveness
        while True:
            if self.own_queue is not None and not self.scheduler.serial:
                self.scheduler.seat_workers()
                queued = list(reversed(self.own_queue))
                self.own_queue = None
                self._dispatch(queued)
            if self._starved():
                self.window *= 2
            while self.error is None and (hungry := [feed for feed in self.feeds if feed.unfinished < self.window]):
                for feed in hungry:
                    self._admit_from(feed)
            ready: list[Instance] = []
            with self._uncontended_lock():
                self._close_if_complete()
                liveness.release_held(ready)
                if not liveness.in_flight:
                    if liveness.held and not (self.feeds and liveness.awaits_readers()):
                        liveness.limit = 2 * liveness.live
                    elif self.feeds:
                        self.window *= 2
                    else:
                        return False
                    continue
            self._dispatch(ready)
            return True

    def _admit_from(self, feed: Feed) -> None:
        assert feed.tags is not None
        for _ in range(min(16, self.window - feed.unfinished)):
            if (prescribed := next(feed.tags, None)) is None:
                feed.tags = None
                self.feeds = [other for other in self.feeds if other is not feed]
                return
            instance, inputs = self._instantiate(*prescribed, feed)
            ready: list[Instance] = []
            with self._uncontended_lock():
                self.liveness.admit(instance, inputs, ready)
            if ready:
                self._dispatch(ready)

    def _instantiate(self, step: Step, tag: Hashable, feed: Feed) -> tuple[Instance, Sequence[Item]]:
        instance = Instance(self, step, tag, feed)
        dependences = feed.remembered.pop() if feed.remembered else step.dependences(tag)
        inputs, instance.consumed, instance.outputs, instance.single = dependences
        return instance, inputs

    def _starved(self) -> bool:
        """Whether workers are idle while the window is full of steps that wait for their inputs."""
        liveness = self.liveness
        if liveness.in_flight >= self.scheduler.threads or self.window >= WIDEST_FOR_PARALLELISM or liveness.held:
            return False
        return liveness.is_last is not None and bool(self.feeds) and self.feeds[0].unfinished > self.window // 2

    def _needs_caller(self) -> bool:
        if not self.liveness.in_flight or self.error is not None:
            return True
        for feed in self.feeds:
            if feed.unfinished <= self.window // 2:
                return True
        return self.liveness.in_flight < self.scheduler.threads and self._starved()

    def _work_or_wait(self) -> None:
        if (queue := self.own_queue) is None:
            self.wait(self._needs_caller)
            return
        caller = current_job()
        while self.scheduler.serial and not self._needs_caller():
            stop_if_cancelled(caller)
            queue.pop().run()

    def _uncontended_lock(self) -> threading.Lock:
        """The lock, once it is free.

        A thread that blocks on a lock gets it before it has the GIL back. Then the other thread blocks in
        turn, and from there on every step costs two context switches.
        """
        while self.lock.locked():
            sleep(1e-5)
        return self.lock

    def compute(self, instance: Instance) -> tuple[Sequence[Any], Emitted]:
        """Call a step, and return the value of each of its outputs and the tags that it emitted."""
        step = instance.step
        tag = instance.tag
        values = [self._argument(entry, instance) for entry in instance.inputs]
        if self.has_devices and is_on_device():
            for entry, value in zip(instance.inputs, values, strict=True):
                HERE.executor.note_item(value, entry)
        blas.catch_up()
        emitted: Emitted = []
        if instance.consumed or step.emits:
            result = self.attempt(step.name, tag, step.retries, self._call, instance, values, emitted)
        else:
            result = self.attempt(step.name, tag, step.retries, step.function, tag, *values)
        if instance.single:
            return (result,), emitted
        if not instance.outputs:
            return (), emitted
        results = list(result) if isinstance(result, Iterable) else None
        if results is None or len(results) != len(instance.outputs):
            found = type(result).__name__ if results is None else f"{len(results)} values"
            raise GraphError(f"{instance!r} writes a list of {len(instance.outputs)} items, but returned {found}")
        return results, emitted

    def collect(self, instance: Instance, values: Sequence[Any], emitted: Emitted) -> tuple[list[Any], Emitted]:
        """Leave a step's outputs on its device, apart from those that the CPU is going to combine."""
        executor = HERE.executor
        outputs = zip(instance.outputs, values, strict=True)
        kept = [executor.to_host(value) if item.collection.total else executor.keep(value) for item, value in outputs]
        return kept, emitted

    def _argument(self, entry: Entry, instance: Instance) -> Any:
        """An item's value on the side where the step runs. Its host arrays are read-only unless it is consumed."""
        value = entry.value
        if type(value) is OnDevice:
            if value.device is current_device():
                return value.on(value.device)
            value = value.on(None)
        if entry.item in instance.consumed:
            return value
        if entry.view is UNWRITTEN:
            view = read_only(value)
            # All readers must get the same views, since a device knows its resident copies by their identity.
            with self._uncontended_lock():
                if entry.view is UNWRITTEN:
                    entry.view = view
        return entry.view

    def _call(self, instance: Instance, values: list[Any], emitted: Emitted) -> Any:
        """One attempt at a step that consumes or emits. A failed attempt must leave no trace."""
        step = instance.step
        emitted.clear()
        EMITTED.set((self.graph, emitted) if step.emits else None)
        may_repeat = step.retries or (self.has_devices and is_on_device())
        arguments = list(values)
        for position, entry in enumerate(instance.inputs):
            if entry.item in instance.consumed:
                with self._uncontended_lock():
                    last = not entry.to_come and entry.readers == 1
                if may_repeat or not last or entry.wanted or entry.given:
                    arguments[position] = copy.deepcopy(values[position])
        return step.function(instance.tag, *arguments)

    def finish(self, instance: Instance, values: Sequence[Any], emitted: Emitted) -> None:
        """Record a step's outputs, and queue the steps that were waiting for them."""
        if self.cancelled:
            return
        liveness = self.liveness
        totals: Sequence[tuple[Item, Any]] = ()
        if len(values) != len(instance.targets):
            values, totals = self._fold_parts(instance, values)
        if not self.has_readers:
            values = [value if entry.wanted else None for entry, value in zip(instance.targets, values, strict=True)]
        successors = [self._instantiate(step, tag, self.emitted) for step, tag in emitted] if emitted else ()
        ready: list[Instance] = []
        with self._uncontended_lock():
            for successor, inputs in successors:
                liveness.admit(successor, inputs, ready)
            for item, total in totals:
                liveness.put_total(item, total, ready)
            liveness.finish(instance, values, ready)
            if instance.step.emits:
                self._close_if_complete()
                liveness.release_held(ready)
        if ready:
            self._dispatch(ready, after_step=True)
        if self.waiter is not None and self._needs_caller():
            self.scheduler.notify(self)

    def _fold_parts(self, instance: Instance, values: Sequence[Any]) -> tuple[list[Any], list[tuple[Item, Any]]]:
        """Give a step's parts to their reductions. Returns its other values, and the totals that are now complete."""
        others = []
        totals = []
        for (collection, tag), value in zip(instance.outputs, values, strict=True):
            if collection.total is None:
                others.append(value)
                continue
            key = (collection.total, tag[0])
            fold = self.liveness.folds.get(key) or self.liveness.folds.setdefault(key, Fold(*key))
            try:
                if (total := fold.add(tag[1], value)) is not UNWRITTEN:
                    totals.append((fold.item, total))
            except Exception as error:
                error.add_note(f"in step {instance!r}")
                raise
        return others, totals

    def _close_if_complete(self) -> None:
        if not (self.feeds or self.liveness.emitters or self.liveness.closed):
            self.liveness.close()

    def _dispatch(self, ready: list[Instance], after_step: bool = False) -> None:
        if self.own_queue is not None:
            (self.own_queue.extend if after_step else self.own_queue.extendleft)(ready)
            return
        scheduler = self.scheduler
        seat = scheduler.seat() if after_step and HERE.executor.device is None else None
        takes_next = seat is not None  # this worker is about to look for a task itself
        for instance in ready:
            step = instance.step
            place = step.place and step.place_for(instance.tag)
            if step.portable and scheduler.portable_tasks is not None and (place is None or place.kind == "device"):
                cost = checked_cost(call_with_tag(step.cost, instance.tag), step.name) if step.cost else 1.0
                scheduler.portable_tasks.offer(instance, step.function, step.name, cost, place)
            elif place is not None:
                scheduler.send(instance, place)
            elif seat is None or self.urgency:
                scheduler.submit(instance, self.urgency, first=after_step)
            else:
                seat.queue.append(instance)
                if not takes_next:
                    scheduler.wake_worker()
                takes_next = False

    def _results(self) -> list[Any]:
        entries = self.liveness.entries
        for entry in entries.values():
            if entry.waiting:
                raise self.liveness.diagnose(repr(entry.waiting[0]), entry)
        for item in self.want:
            if entries[item].value is UNWRITTEN:
                raise self.liveness.diagnose("`want`", entries[item])
        values = [entries[item].value for item in self.want]
        return [value.on(None) if type(value) is OnDevice else value for value in values]

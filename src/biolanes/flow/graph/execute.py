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
from biolanes.flow.graph.define import EMITTED, Graph, Step
from biolanes.flow.graph.items import UNWRITTEN, Fold, GraphError, Item, read_only, spread
from biolanes.flow.graph.liveness import Entry, Feed, Instance, Ledger
from biolanes.flow.graph.survey import Survey
from biolanes.flow.jobs import HERE, Job, Scope, checked_cost, current_job, stop_if_cancelled
from biolanes.flow.maps import AHEAD_PER_THREAD, checked_ahead

Emitted = list[tuple[Step, Hashable]]

WINDOW = 512
WIDEST_FOR_PARALLELISM = 8192
"""Unfinished steps for each feed: at first, and at most if the only reason to widen is that workers are idle."""


class Execution(Job):
    def __init__(
        self, scope: Scope, graph: Graph, given: Mapping[Item, Any], want: list[Item], ahead: int | None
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
        self.has_readers = any(step.reads or step.consumes for step in graph.steps)

    def complete(self, tags: Mapping[Step, Iterable[Hashable]]) -> list[Any]:
        counted = all(collection.readers is not None for collection in self.graph.collections)
        if counted or not self.has_readers or any(step.emits for step in tags):
            self.feeds = [Feed(zip(repeat(step), each)) for step, each in tags.items()]
            self.ledger = Ledger(self.given, self.want, None, self.ahead if self.has_readers else 1 << 62)
        else:
            survey = Survey(tags, self.given)
            self.feeds = [Feed(survey.order(), survey.remembered)]
            self.ledger = Ledger(self.given, self.want, survey.is_last, self.ahead)
        blas.hold()
        try:
            with self:
                while self._attend():
                    self._work_or_wait()
                    if self.error is not None:
                        raise self.error
                return self._results()
        finally:
            blas.release()
            self.ledger.entries.clear()  # they refer to this job and it to them, and need not wait for the collector

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.scheduler.notify(self)

    def _attend(self) -> bool:
        """Admit what the window allows, and get a stalled run going. Returns whether any step is in flight."""
        ledger = self.ledger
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
            with self._free_lock():
                self._close_if_complete()
                ledger.release_held(ready)
                if not ledger.in_flight:
                    if ledger.held and not (self.feeds and ledger.awaits_readers()):
                        ledger.limit = 2 * ledger.live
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
            with self._free_lock():
                self.ledger.admit(instance, inputs, ready)
            if ready:
                self._dispatch(ready)

    def _instantiate(self, step: Step, tag: Hashable, feed: Feed) -> tuple[Instance, Sequence[Item]]:
        instance = Instance(self, step, tag, feed)
        mentions = feed.remembered.pop() if feed.remembered else step.mentions(tag)
        inputs, instance.consumed, instance.outputs, instance.single = mentions
        return instance, inputs

    def _starved(self) -> bool:
        ledger = self.ledger
        if ledger.in_flight >= self.scheduler.threads or self.window >= WIDEST_FOR_PARALLELISM or ledger.held:
            return False
        return ledger.is_last is not None and bool(self.feeds) and self.feeds[0].unfinished > self.window // 2

    def _needs_caller(self) -> bool:
        if not self.ledger.in_flight or self.error is not None:
            return True
        for feed in self.feeds:
            if feed.unfinished <= self.window // 2:
                return True
        return self.ledger.in_flight < self.scheduler.threads and self._starved()

    def _work_or_wait(self) -> None:
        if (queue := self.own_queue) is None:
            self.scheduler.wait(self, self._needs_caller)
            return
        caller = current_job()
        while self.scheduler.serial and not self._needs_caller():
            stop_if_cancelled(caller)
            queue.pop().run()

    def _free_lock(self) -> threading.Lock:
        """The lock, once it is free.

        A thread that blocks on a lock gets it before it has the interpreter back. Then the other thread blocks in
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
        if self.scheduler.balancer is not None and HERE.stream is not None:
            for entry, value in zip(instance.inputs, values, strict=True):
                HERE.stream.note_item(value, entry)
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
        stream = HERE.stream
        outputs = zip(instance.outputs, values, strict=True)
        return [stream.to_host(value) if item[0].total else stream.keep(value) for item, value in outputs], emitted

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
            with self._free_lock():
                if entry.view is UNWRITTEN:
                    entry.view = view
        return entry.view

    def _call(self, instance: Instance, values: list[Any], emitted: Emitted) -> Any:
        """One attempt at a step that consumes or emits. A failed attempt must leave no trace."""
        step = instance.step
        emitted.clear()
        EMITTED.set((self.graph, emitted) if step.emits else None)
        may_repeat = step.retries or (HERE.stream is not None and self.scheduler.balancer is not None)
        arguments = list(values)
        for position, entry in enumerate(instance.inputs):
            if entry.item in instance.consumed:
                with self._free_lock():
                    last = not entry.to_come and entry.readers == 1
                if may_repeat or not last or entry.wanted or entry.given:
                    arguments[position] = copy.deepcopy(values[position])
        return step.function(instance.tag, *arguments)

    def finish(self, instance: Instance, values: Sequence[Any], emitted: Emitted) -> None:
        """Record a step's outputs, and queue the steps that were waiting for them."""
        if self.cancelled:
            return
        ledger = self.ledger
        totals: Sequence[tuple[Item, Any]] = ()
        if len(values) != len(instance.targets):
            values, totals = self._fold_parts(instance, values)
        if not self.has_readers:
            values = [value if entry.wanted else None for entry, value in zip(instance.targets, values, strict=True)]
        successors = [self._instantiate(step, tag, self.emitted) for step, tag in emitted] if emitted else ()
        ready: list[Instance] = []
        with self._free_lock():
            for successor, inputs in successors:
                ledger.admit(successor, inputs, ready)
            for item, total in totals:
                ledger.put_total(item, total, ready)
            ledger.finish(instance, values, ready)
            if instance.step.emits:
                self._close_if_complete()
                ledger.release_held(ready)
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
            fold = self.ledger.folds.get(key) or self.ledger.folds.setdefault(key, Fold(*key))
            try:
                if (total := fold.add(tag[1], value)) is not UNWRITTEN:
                    totals.append((fold.item, total))
            except Exception as error:
                error.add_note(f"in step {instance!r}")
                raise
        return others, totals

    def _close_if_complete(self) -> None:
        if not (self.feeds or self.ledger.emitters or self.ledger.closed):
            self.ledger.close()

    def _dispatch(self, ready: list[Instance], after_step: bool = False) -> None:
        if self.own_queue is not None:
            (self.own_queue.extend if after_step else self.own_queue.extendleft)(ready)
            return
        scheduler = self.scheduler
        seat = scheduler.seat() if after_step and HERE.stream is None else None
        spare_hand = seat is not None  # this worker is about to look for a task itself
        for instance in ready:
            step = instance.step
            place = step.place and step.place_for(instance.tag)
            if step.portable and scheduler.balancer is not None and (place is None or place.kind == "device"):
                cost = checked_cost(spread(step.cost, instance.tag), step.name) if step.cost else 1.0
                scheduler.balancer.offer(instance, step.function, step.name, cost, place)
            elif place is not None:
                scheduler.send(instance, place)
            elif seat is None or self.urgency:
                scheduler.submit(instance, self.urgency, first=after_step)
            else:
                seat.queue.append(instance)
                if not spare_hand:
                    scheduler.rouse()
                spare_hand = False

    def _results(self) -> list[Any]:
        entries = self.ledger.entries
        for entry in entries.values():
            if entry.waiting:
                raise self.ledger.diagnose(repr(entry.waiting[0]), entry)
        for item in self.want:
            if entries[item].value is UNWRITTEN:
                raise self.ledger.diagnose("`want`", entries[item])
        values = [entries[item].value for item in self.want]
        return [value.on(None) if type(value) is OnDevice else value for value in values]

"""Seats, which are the rights to compute on a core, and the queues in which their holders look for tasks.

A worker looks for its next task in this order:
1. urgent tasks, which other threads are waiting on: launches and pulls from a map's source, then nested jobs, deepest
   first, and the later maps of a chain;
2. its seat's own queue, newest first, since that task's inputs are still in the cache;
3. the queues of its place and that place's ancestors, oldest first;
4. the steps that it shares with devices (before 3 if they are nested, so that few steps are left half done);
5. the queues of other seats and places, nearest first.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Any

from biolanes.flow.places import Place, unknown_place
from biolanes.flow.tasks import Task, TaskGroup, TaskSource


class Seat:
    """The right to compute on one core."""

    __slots__ = ("ancestors", "name", "place", "queue", "retired", "victims")

    def __init__(self, name: str, retired: bool = False) -> None:
        self.name = name
        self.retired = retired  # dropped, not passed on, when its holder lets go
        self.queue: deque[Task] = deque()
        self.ancestors: list[deque[Task]] = []  # the queues of its place and of those above it
        self.victims: list[deque[Task]] = []  # the queues that it may steal from, nearest first
        self.place: Place | None = None


class Layout:
    """A runtime's tree of places, with its devices added and a queue of tasks at each place."""

    def __init__(self, tree: Place, devices: Sequence[Place], root_queue: deque[Task]) -> None:
        self.cores = tree.cores()
        if not self.cores:
            raise ValueError(f"the tree {tree.name} has no place for a worker")
        self.root = Place(tree.name, *(tree.children or [tree]), *devices, kind=tree.kind) if devices else tree
        self.in_use = False
        self._paths: dict[Place, list[Place]] = {}
        self._add_paths([self.root])
        self._paths.setdefault(tree, [self.root])
        self._queues: dict[Place, deque[Task]] = {place: deque() for place in self.root}
        for place in (self.root, tree, *devices):  # a step that is not portable can't run on a device
            self._queues[place] = root_queue

    def queue_at(self, place: Place) -> deque[Task]:
        if place not in self._queues:
            raise unknown_place(place)
        return self._queues[place]

    def route(self, seats: list[Seat]) -> list[deque[Task]]:
        """Spread the seats over the leaves, and tell each where to look for tasks. Returns the places' queues."""
        if not self.in_use:
            return []
        homes = [self.cores[index % len(self.cores)] for index in range(len(seats))]
        queues = [*self._queues.items(), *((home, seat.queue) for home, seat in zip(homes, seats, strict=True))]
        for seat, home in zip(seats, homes, strict=True):
            seat.place = home
            seat.ancestors = [self._queues[place] for place in reversed(self._paths[home])]
            own = set(map(id, (seat.queue, *seat.ancestors)))
            nearest_first = sorted(queues, key=lambda pair: -self._shared_depth(home, pair[0]))
            seat.victims = [queue for _, queue in nearest_first if id(queue) not in own]
        return list(self._queues.values())

    def nearest(self, seats: list[Seat], place: Place) -> int:
        """The index of the seat that is closest to `place`."""
        return max(range(len(seats)), key=lambda index: self._shared_depth(seats[index].place or self.root, place))

    def _shared_depth(self, one: Place, other: Place) -> int:
        return sum(a is b for a, b in zip(self._paths[one], self._paths[other], strict=False))

    def _add_paths(self, path: list[Place]) -> None:
        if path[-1] in self._paths:
            raise ValueError(f"{path[-1].name} is in the tree of places twice")
        self._paths[path[-1]] = path
        for child in path[-1].children:
            self._add_paths([*path, child])


class Queues:
    """All the queues of a runtime. Pushes and pops are atomic, so they take no lock."""

    def __init__(self) -> None:
        self.urgent: list[tuple[float, int, Task]] = []  # a heap
        self.root: deque[Task] = deque()
        self._all: list[Any] = [self.urgent, self.root]
        self._arrivals = itertools.count()

    def route(self, seats: list[Seat], layout: Layout | None) -> None:
        """Tell each seat where to look for tasks."""
        for index, seat in enumerate(seats):
            seat.ancestors = [self.root]
            seat.victims = [other.queue for other in seats[index + 1 :] + seats[:index]]
        placed = layout.route(seats) if layout else []
        self._all = [self.urgent, self.root, *placed, *(seat.queue for seat in seats)]

    def have_tasks(self) -> bool:
        return any(self._all)

    def clear(self) -> None:
        for queue in self._all:
            queue.clear()

    def push(self, task: Task, urgency: float, first: bool) -> None:
        if urgency:
            arrival = next(self._arrivals)
            heappush(self.urgent, (-urgency, -arrival if first else arrival, task))
        else:
            self.root.append(task)

    def take_for(self, seat: Seat, portable: TaskSource | None) -> Task | None:
        """The next task for the holder of a seat, if there is any."""
        while True:
            try:
                if self.urgent:
                    return heappop(self.urgent)[2]
                if seat.queue:
                    return seat.queue.pop()
                if portable is not None and portable.is_awaited() and (task := portable.take_for_cpu()):
                    return task
                for queue in seat.ancestors:
                    if queue:
                        return queue.popleft()
                if portable is not None and (task := portable.take_for_cpu()):
                    return task
                for queue in seat.victims:
                    if queue:
                        return queue.popleft()
                return None
            except IndexError:  # another worker emptied the queue between the test and the pop
                continue

    def take_of(self, job: TaskGroup) -> Task | None:
        """One of the job's tasks, if any is queued."""
        return next(filter(None, (_take_task_of(job, queue) for queue in self._all if queue)), None)


def _take_task_of(job: TaskGroup, queue: Any) -> Task | None:
    """Take the job's first task out of a deque, or out of the urgent heap, by the atomic pops that workers use."""
    is_heap = isinstance(queue, list)
    passed_over = []
    try:
        while True:
            entry = heappop(queue) if is_heap else queue.popleft()
            task = entry[2] if is_heap else entry
            if task.job is job:
                return task
            passed_over.append(entry)
    except IndexError:
        return None
    finally:
        for entry in reversed(passed_over):
            if is_heap:
                heappush(queue, entry)
            else:
                queue.appendleft(entry)

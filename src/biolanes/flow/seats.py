"""Seats, which are the rights to compute on a core, and the order in which each searches a tree of places for tasks."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from biolanes.flow.places import Place, unknown_place
from biolanes.flow.tasks import Task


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

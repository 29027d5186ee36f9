"""Hierarchical place trees: which cores share which caches and memory, and so who should run or steal a step."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from biolanes.flow.limits import read_setting, usable_cpus

if TYPE_CHECKING:
    from biolanes.flow.jobs import Task
    from biolanes.flow.scheduler import Scheduler, Seat


class Place:
    """A node of a tree. Workers sit at the leaves, and a step that is sent to a place is for the workers below it.

    Args:
        cpus: The logical CPUs that a leaf's workers are bound to; none leaves them unbound.
        kind: The machine's tree has "machine", "memory", "cache", "core" and "device".
    """

    def __init__(self, name: str, *children: Place, cpus: Iterable[int] = (), kind: str = "place") -> None:
        self.name = name
        self.children = children
        self.kind = kind
        self.cpus: frozenset[int] = frozenset(cpus).union(*(child.cpus for child in children))

    def __repr__(self) -> str:
        return f"<place {self.name}>"

    def __iter__(self) -> Iterator[Place]:
        """This place and all below it."""
        yield self
        for child in self.children:
            yield from child

    def __getitem__(self, name: str) -> Place:
        """The place of that name, here or below."""
        for place in self:
            if place.name == name:
                return place
        raise KeyError(f"there is no place {name!r} in {self.name}")

    def cores(self) -> list[Place]:
        """The leaves at which workers sit."""
        return [place for place in self if not place.children and place.kind != "device"]


def unknown_place(place: Place) -> ValueError:
    return ValueError(f"a step was sent to {place.name}, which is not in this runtime's tree of places")


def machine() -> Place:
    """The NUMA nodes, shared caches and cores that this process may use. Where the system doesn't say, it is flat."""
    return read_machine(frozenset(usable_cpus()))


@cache
def read_machine(cpus: frozenset[int], folder: str = "/sys/devices/system/cpu") -> Place:
    paths = {cpu: _levels_of(cpu, f"{folder}/cpu{cpu}") for cpu in sorted(cpus)}
    return Place("machine", *_grouped(paths, 0), kind="machine")


def _levels_of(cpu: int, folder: str) -> list[tuple[str, str]]:
    """The kind and name of each place above one logical CPU, outermost first. Caches of its own core are left out."""
    nodes = [name[4:] for name in _listing(folder) if name.startswith("node") and name[4:].isdecimal()]
    siblings = read_setting(f"{folder}/topology/thread_siblings_list") or str(cpu)
    caches = []
    for index in _listing(f"{folder}/cache"):
        level, kind, size, shared = (
            read_setting(f"{folder}/cache/{index}/{fact}") for fact in ("level", "type", "size", "shared_cpu_list")
        )
        if kind in ("Unified", "Data") and shared != siblings:
            amount = f"{int(size[:-1]) / 1024:g} MiB, " if size.endswith("K") else ""
            caches.append(("cache", f"L{level} cache ({amount}CPUs {shared})"))
    memory = [("memory", f"NUMA node {node}") for node in nodes]
    return [*memory, *sorted(caches, reverse=True), ("core", f"core {siblings}")]


def _grouped(paths: dict[int, list[tuple[str, str]]], depth: int) -> Iterator[Place]:
    groups: dict[tuple[str, str], dict[int, list[tuple[str, str]]]] = defaultdict(dict)
    for cpu, path in paths.items():
        groups[path[depth]][cpu] = path
    for (kind, name), members in groups.items():
        yield Place(name, *(() if kind == "core" else _grouped(members, depth + 1)), cpus=members, kind=kind)


def _listing(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


class Layout:
    """A runtime's tree, with a queue at each place."""

    def __init__(self, scheduler: Scheduler, tree: Place) -> None:
        devices = [agent.place for agent in scheduler.balancer.agents] if scheduler.balancer else []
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
            self._queues[place] = scheduler.root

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

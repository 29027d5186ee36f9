"""Hierarchical place trees: which cores share which caches and memory, and so who should run or steal a step."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from biolanes.flow.limits import read_setting, usable_cpus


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

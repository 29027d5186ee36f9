"""Fills a device, which needs thousands of warps in a launch, from steps that were cut for cores.

A worker that comes for a step first looks for a free stream. If there is one, and the waiting steps have enough warps
between them, it merges them into one call on the device. Otherwise it runs the next step itself. So the size of a
launch does not depend on the number of threads, and the cores get the remainders and what the device has no time for.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.flow import maps
from biolanes.flow.jobs import name_of
from biolanes.flow.offloading import STAYS, agents, least_items, on_host, try_on
from biolanes.flow.tasks import is_on_device

if TYPE_CHECKING:
    from biolanes.flow.device.agent import Agent

R = TypeVar("R")

FULL = 4
"""A device holds about this many times its `least_items` at once. A merged step is no larger, so none ends late."""

OUTLIER = 8
"""An item of over this many times the mean size would hold up its launch. Under 1 / OUTLIER of all items are."""


def map_merged(
    function: Callable[[int, int], R], bounds: Sequence[int], warps: ArrayLike, *, seconds: float | None = None
) -> list[R]:
    """`function(first, last)` for each two neighbouring `bounds`, in order. A device takes several steps as one.

    `warps` has the items that each step would give the device's main launch. The function may be called again on the
    CPU, as by `offload`. `seconds` is an estimate of all the steps' time on one core.
    """
    name = name_of(function)
    if is_on_device() and len(bounds) > 1:
        return [function(bounds[0], bounds[-1])]
    if not agents():
        return list(maps.map(lambda span: function(*span), pairwise(bounds), name=name, seconds=seconds))
    steps = _Steps(function, bounds, warps)
    for _ in maps.map(steps.run_next, range(len(bounds) - 1), name=name):
        pass
    return [result for _, result in sorted(steps.results.items())]


def longest_first(
    function: Callable[[NDArray[np.intp]], NDArray[Any]], sizes: NDArray[Any], warps_each: float = 1
) -> NDArray[Any]:
    """Gives a device the items of one launch, the largest first, and the CPU those that would hold the launch up.

    `function(chosen)` runs the items that have these numbers, on the calling thread's side, and returns an array with
    their results on its last axis. They all stay on the CPU if they are too few. The results are in the items' order.
    """
    from biolanes.flow.device import kept_on_cpu

    order = np.argsort(-sizes, kind="stable")
    outliers = np.count_nonzero(sizes > OUTLIER * sizes.mean()) if len(sizes) else 0
    if (len(order) - outliers) * warps_each < least_items():
        kept_on_cpu("too few items were left for a launch that would fill the GPU")
        outliers = len(order)
    parts = [function(order[outliers:])] if outliers < len(order) else []
    if outliers or not parts:
        with on_host():
            parts.insert(0, function(order[:outliers]))
    in_order = np.concatenate(parts, axis=-1)
    results = np.empty_like(in_order)
    results[..., order] = in_order
    return results


class _Steps(Generic[R]):
    """The steps of one `map_merged` in a runtime that has devices."""

    def __init__(self, function: Callable[[int, int], R], bounds: Sequence[int], warps: ArrayLike) -> None:
        self.function = function
        self.bounds = bounds
        self.before = np.concatenate([[0], np.cumsum(warps)])  # the warps of the steps before each
        self.agents = list(agents())
        self.results: dict[int, R] = {}  # by the number of the first step
        self._next = 0
        self._lock = threading.Lock()

    def run_next(self, _: int) -> None:
        """There is a call for each step, so the last calls may find none left."""
        with self._lock:
            first = self._next
            if first == len(self.bounds) - 1:
                return
            agent, self._next = self._claim(first)
            last = self._next
        if agent is None:
            self._run_on_cpu(first)
            return
        try:
            result = try_on(agent, self.function, (self.bounds[first], self.bounds[last]))
        finally:
            agent.free_streams.release()
        if result is STAYS:
            self.agents = [other for other in self.agents if other is not agent]
            list(maps.map(self._run_on_cpu, range(first, last), name=name_of(self.function)))
        else:
            self.results[first] = result

    def _run_on_cpu(self, step: int) -> None:
        self.results[step] = self.function(self.bounds[step], self.bounds[step + 1])

    def _claim(self, first: int) -> tuple[Agent | None, int]:
        """Who runs the next steps, and where they end."""
        from biolanes.flow.device import kept_on_cpu

        waiting = self.before[-1] - self.before[first]
        for agent in self.agents:
            least = -(-agent.device.least_items * OUTLIER // (OUTLIER - 1))
            if waiting < least and not first:
                kept_on_cpu(f"the job is too small: it has {waiting:,.0f} of the {least:,} warps that a launch needs")
            if waiting >= least and agent.free_streams.acquire(blocking=False):
                launches = -(-waiting // (FULL * agent.device.least_items))
                end = min(self.before[first] + waiting / launches, self.before[-1])  # fractions may round past it
                return agent, int(np.searchsorted(self.before, end))
        return None, first + 1

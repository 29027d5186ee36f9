"""Runs a kernel over a range of items, or a function over the rows of arrays, across the workers.

Waking a worker costs more than a tiny launch does. If the caller gives no estimate of the work, the kernel's last time
for an item stands in for one. A launch that then looks tiny starts in the caller with a few items, as a probe, since it
may not be like the last. Other launches are shared between threads: short ones by `bursts`, the rest by `sharing`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from biolanes.flow import blas
from biolanes.flow.granularity import KERNEL_THREAD_SECONDS, useful_threads
from biolanes.flow.jobs import Job, Scope, current_job, name_of
from biolanes.flow.launches.bursts import try_burst
from biolanes.flow.launches.sharing import RunChunk, SharedItems, threads_worth
from biolanes.flow.offloading import on_host
from biolanes.flow.scheduler import Scheduler
from biolanes.flow.scopes import scope_for, within
from biolanes.flow.tasks import HERE, is_on_device, stop_if_cancelled

if TYPE_CHECKING:
    from biolanes.flow.scopes import Devices

T = TypeVar("T")
R = TypeVar("R")

TINY = 200e-6
"""The seconds of work that are not worth waking a worker for."""

TINY_AT_FIRST = 500e-6
"""The same for a runtime's first launches, which would also have to start the worker."""

SLAB_ELEMENTS = 1 << 17
"""A slab of this size stays in a core's cache from one NumPy call to the next, and takes far longer than the call."""

MOST_SLABS_OF_ONE_PASS = 32
"""A single pass gains nothing from the cache, and this many cores take all of a machine's memory bandwidth."""

_SECONDS_PER_ELEMENT = 1e-9
_MOST_REMEMBERED = 4096

_seconds_per_item: dict[tuple[int, int], float] = {}
"""Keyed by the kernel's id and the bit length of the item count. It is only a hint, so a recycled id does no harm."""


def launch(
    kernel: Any,
    items: int,
    *arguments: Any,
    portable: bool = False,
    seconds: float | None = None,
    threads: int | None = None,
    device: Devices = "auto",
) -> None:
    """Run a `lanes` kernel for item = 0 .. items - 1, on the workers. Items must not write to the same element.

    `seconds` is an estimate of the launch's time on one core. A small launch wakes few workers, or none.

    In a step that is on a device, the launch runs there. Elsewhere, `portable` lets a device take the whole launch, and
    promises that the items and arguments don't depend on the number of lanes.
    """
    items = operator.index(items)  # a NumPy integer would wrap in the sizing of chunks
    if is_on_device():
        prepare(kernel, items, *arguments, seconds=seconds)()
        return
    scope = scope_for(threads, device)
    if portable and scope.scheduler.has_devices and items > 0 and _can_move(kernel, arguments):
        within(scope, _launch_as_portable_step, kernel, items, arguments)
    else:
        _launch_bound(scope, kernel, kernel.bind(*arguments), items, seconds)


def prepare(kernel: Any, items: int, *arguments: Any, seconds: float | None = None) -> Callable[[], None]:
    """Pack the arguments of a `launch` once, and return a function that launches it, any number of times.

    Each call sees what has been written to the arrays meanwhile, and uses the runtime that is current then.
    """
    items = operator.index(items)
    run = kernel.bind(*arguments)
    if items <= 0:
        return lambda: None
    if hasattr(run, "is_on_gpu") or (is_on_device() and not _is_host_work(kernel)):
        return partial(_launch_on_device, run, items)
    if useful_threads(seconds, KERNEL_THREAD_SECONDS) == 1:
        return partial(run, 0, items)
    name = _name(kernel)

    def launch_again() -> None:
        nonlocal seconds
        seconds = _share(scope_for(None, "auto"), name, run, items, seconds)

    return on_host()(launch_again) if is_on_device() else launch_again


def each(function: Callable[[T], R], items: Sequence[T], *, seconds: float | None = None) -> list[R]:
    """`[function(item) for item in items]`, shared between the workers as the items of a launch are.

    It holds the GIL for less time than `map` does, so it suits steps from 0.1 ms on. Each call has one thread, also for
    launches of its own. `seconds` is an estimate of all the calls' time on one core.
    """
    if len(items) < 2 or is_on_device() or useful_threads(seconds, KERNEL_THREAD_SECONDS) == 1:
        return [function(item) for item in items]
    scope = scope_for(None, "auto")
    alone = Job(Scope(Scheduler(1, "cpu"), job=scope.job), name_of(function))
    call = alone.on_target(function)
    results: list[Any] = [None] * len(items)

    def run(first: int, last: int) -> None:
        context = alone.context.copy()
        for index in range(first, last):
            results[index] = context.run(call, items[index])

    blas.hold()
    try:
        _share(scope, alone.name, run, len(items), seconds)
    finally:
        blas.release()
    return results


def by_rows(function: Callable[..., R], array: Any, *others: Any, passes: float = 1) -> list[R]:
    """Call `function` on each slab of the arrays' first axis, on the workers, and return the results in order.

    Of the `others`, those with as many axes and rows as `array` are cut with it, and the rest are passed whole, as
    broadcasting would take them. The cut depends on the shape alone. `passes` is the work on an element, as a multiple
    of that of one simple ufunc.
    """
    rows = max(1, SLAB_ELEMENTS * len(array) // max(array.size, 1))
    if passes <= 1:
        rows = max(rows, -(-len(array) // MOST_SLABS_OF_ONE_PASS))
    if rows >= len(array):
        return [function(array, *others)]
    if HERE.executor.host_scope is not None and hasattr(array, "__array_interface__"):
        with on_host():
            return by_rows(function, array, *others, passes=passes)
    arguments = (array, *others)
    is_cut = [getattr(value, "ndim", 0) == array.ndim and len(value) == len(array) for value in arguments]

    def slab(first: int) -> R:
        cut = slice(first, first + rows)
        return function(*[value[cut] if chosen else value for value, chosen in zip(arguments, is_cut, strict=True)])

    slab.__name__ = name_of(function)
    return each(slab, range(0, len(array), rows), seconds=_SECONDS_PER_ELEMENT * passes * array.size)


def threads_for(seconds: float) -> int:
    """The number of threads that a launch of so many seconds on one core gets in the current runtime."""
    if useful_threads(seconds, KERNEL_THREAD_SECONDS) == 1:
        return 1
    return threads_worth(scope_for(None, "auto").scheduler, seconds)


def _is_host_work(kernel: Any) -> bool:
    """Whether this is a kernel for the CPU alone, inside an `offload`, which has left the workers free for it."""
    return HERE.executor.host_scope is not None and not getattr(kernel, "portable", True)


def _launch_on_device(run: RunChunk, items: int) -> None:
    stop_if_cancelled(current_job())
    run(0, items)


def _can_move(kernel: Any, arguments: tuple[Any, ...]) -> bool:
    """Whether a device can run a launch. Its copies of two views of the same memory would miss each other's writes."""
    import numpy as np

    from biolanes.flow.device import leaves

    arrays = {id(leaf): leaf for leaf in leaves(arguments) if isinstance(leaf, np.ndarray)}.values()
    pairs = itertools.combinations(arrays, 2)
    aliased = any((a.flags.writeable or b.flags.writeable) and np.may_share_memory(a, b) for a, b in pairs)
    return getattr(kernel, "portable", True) and not aliased


def _launch_as_portable_step(kernel: Any, items: int, arguments: tuple[Any, ...]) -> None:
    """Give the launch to a device or to the CPU's workers, whichever is expected to finish it sooner."""
    from biolanes.flow import maps

    def step(count: int) -> None:
        launch(kernel, count, *arguments)

    list(maps.map(step, [items], name=_name(kernel), portable=True, cost=float))


def _launch_bound(scope: Scope, kernel: Any, run: RunChunk, items: int, seconds: float | None) -> None:
    if items <= 0:
        return
    if hasattr(run, "is_on_gpu"):
        _launch_on_device(run, items)
    elif seconds is None:
        _launch_as_before(scope, kernel, run, items)
    elif useful_threads(seconds, KERNEL_THREAD_SECONDS) == 1 and scope.scheduler.trace is None:
        run(0, items)
    else:
        _share(scope, _name(kernel), run, items, seconds)


def _share(scope: Scope, name: str, run: RunChunk, items: int, seconds: float | None) -> float:
    """Run the items on as many threads as they are worth, and return their time on one core."""
    stop_if_cancelled(current_job())
    taken = None if seconds is None else try_burst(scope.scheduler, name, run, items, seconds)
    return SharedItems(scope, name, run, range(items), seconds).complete() if taken is None else taken


def _launch_as_before(scope: Scope, kernel: Any, run: RunChunk, items: int) -> None:
    """Launch without an estimate, on the guess that an item takes as long as it last did."""
    scheduler = scope.scheduler
    history = (id(kernel), items.bit_length())
    first = 0
    item_seconds = _seconds_per_item.get(history)
    tiny = max(TINY, TINY_AT_FIRST - scheduler.launched_seconds)
    if item_seconds is not None and item_seconds * items < tiny and scheduler.trace is None:
        started = perf_counter()
        first = _run_while_tiny(run, items, items // max(8, scheduler.threads) or 1, tiny)
        item_seconds = (perf_counter() - started) / first
        scheduler.launched_seconds += item_seconds * first
    if rest := range(first, items):
        guess = None if item_seconds is None else item_seconds * len(rest)
        item_seconds = SharedItems(scope, _name(kernel), run, rest, guess).complete() / len(rest)
    if len(_seconds_per_item) > _MOST_REMEMBERED:
        _seconds_per_item.clear()
    _seconds_per_item[history] = item_seconds or 0.0


def _run_while_tiny(run: RunChunk, items: int, probed: int, tiny: float) -> int:
    """Run the first items as a probe, and the rest too if they will be quick. Returns how many have been run."""
    started = perf_counter()
    run(0, probed)
    rest_seconds = (perf_counter() - started) * (items - probed) / probed
    if probed == items or rest_seconds >= 2 * tiny:
        return probed
    run(probed, items)
    return items


def _name(kernel: Any) -> str:
    return name_of(getattr(kernel, "function", kernel))

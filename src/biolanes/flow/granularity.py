"""The two rules of granularity: how many threads a job is worth, and how large its coarse steps are.

Threads are woken one after another, and each then takes its turns with the GIL. So a job that takes W seconds on one
core takes about W / n + c * n on n threads, where c is the cost of a thread. That is least at n = sqrt(W / c).
"""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING

from biolanes.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_THREADS = 4096

KERNEL_THREAD_SECONDS = 150e-6
"""The cost of a new thread that runs chunks of one kernel."""

WAKING_SECONDS = 45e-6
"""The same for a thread that has been started already: it holds the GIL twice, with cold caches."""

STEP_THREAD_SECONDS = 500e-6
"""The cost of a thread that runs Python steps, which hold the GIL between their kernels."""

LEAST_PROCESSES = 3
LEAST_PROCESS_SECONDS = 0.15
"""Two threads seldom wait for each other's GIL, and a shorter job would end before its processes had warmed up."""

COARSE_STEPS = 32
"""The number of coarse steps that a job is cut into, unless they would then be too small or too large."""


def useful_threads(seconds: float | None, thread_seconds: float) -> int:
    """The number of threads on which `seconds` of work ends soonest. Work of unknown size may use any number."""
    if seconds is None:
        return MOST_THREADS
    if not seconds >= 0:
        raise InputError(f"seconds must be a number that is not negative, not {seconds!r}")
    return max(1, int(min(math.sqrt(seconds / thread_seconds), MOST_THREADS)))


def step_cost(total: float, *, least: float, most: float) -> float:
    """The cost of one coarse step of a job that costs `total`: a 32nd of it, at least `least` and at most `most`."""
    return min(max(total / COARSE_STEPS, least), most)


def partition(costs: ArrayLike, *, least: float, most: float) -> list[slice]:
    """Cut a job's items into runs for `distribute`, of which each costs about `step_cost` of the total.

    `costs` has each item's work, in any unit. An item is never split, so a run may pass `most` by less than its last
    item. The cut depends on the arguments alone, so a job can be resumed with other threads or workers.
    """
    import numpy as np

    each = np.asarray(costs, np.float64)
    if each.ndim != 1 or not (np.isfinite(each) & (each >= 0)).all():
        raise InputError("costs must be a sequence of finite numbers that are not negative")
    if not (least >= 0 and most > 0):
        raise InputError(f"least must not be negative and most must be positive, but they are {least!r} and {most!r}")
    if not len(each):
        return []
    ends = np.cumsum(each)
    size = step_cost(ends[-1], least=least, most=most) or math.inf
    # The margin keeps the sum's rounding from moving an item that starts exactly on a step's boundary.
    step_of_item = np.floor((ends - each) / size + 1e-6)
    firsts = np.flatnonzero(np.diff(step_of_item) > 0) + 1
    return list(itertools.starmap(slice, itertools.pairwise([0, *firsts.tolist(), len(each)])))

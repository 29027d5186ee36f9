"""Reconstructs the slabs or slices of a scan as coarse steps.

The scan is cut in the same way as on one machine, so the result is the same too.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from biolanes import flow
from biolanes.flow.milestones import iterations
from biolanes.lanes import notices

T = TypeVar("T")


def solve_part(solve: Callable[..., T], part: Any) -> T:
    return solve(part, lambda *_: None, iterations)


def solve_parts(solve: Callable[..., T], parts: list[Any], advance: Callable[[], None]) -> Iterator[T]:
    """Yields `solve(part, advance, loop)` for each part. The loop saves a checkpoint from time to time."""
    with flow.Runtime() as runtime:
        if runtime.cluster is not None and len(parts) == 1:
            notices.once("this scan is reconstructed in one piece, so it uses only one worker")
    with closing(flow.distribute(solve_part, [(solve, part) for part in parts])) as results:
        for result in results:
            advance()
            yield result

"""Launches that a solver repeats at each step. On one slice, packing the arguments costs more than the kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from biolanes import flow

Launch = Callable[[], None]
FEW_VOXELS = 1 << 17
"""A pass over so many is over before a second thread would be awake."""


def prepared(kernel: Any, items: int, *arguments: Any, voxels: int) -> Launch:
    """`flow.launch`, to be called any number of times. It sees what has been written to the arrays meanwhile."""
    if voxels > FEW_VOXELS:
        return partial(flow.launch, kernel, items, *arguments)
    return partial(kernel.bind(*arguments), 0, items)

"""What every iterative reconstruction has: its options, its loop, and the record of what it did."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from biolanes.errors import InputError
from biolanes.imaging.total_variation import Convergence


class Reconstruction(NamedTuple):
    """What a reconstruction chose and did. It is the `history` of the result."""

    method: str
    unit: str  # the unit of the voxels
    weight: float | None  # the regulariser's weight, or None if there is no regulariser
    convergence: Convergence | None  # None for a method that does not iterate
    axis: float | None = None  # CT: the detector column of the rotation axis
    coils: int | None = None  # MRI: the number of coils

    def __str__(self) -> str:
        words = [self.method]
        words += [f"axis={self.axis:.2f}"] if self.axis is not None else [f"coils={self.coils}"]
        words += [f"weight={self.weight:.3g}"] if self.weight else []
        if self.convergence:
            words += [f"iterations={self.convergence.steps}"] + ["unconverged"] * (not self.convergence.converged)
        return " ".join(words)


Loop = Callable[..., Iterable[int]]
"""`loop(count, *state)` gives the numbers of the iterations that remain, and may save and restore the state."""


def plain_loop(count: int, *state: Any) -> range:
    """The `Loop` that keeps no checkpoint."""
    return range(count)


def check_options(method: str, methods: Sequence[str], strength: float, iterations: int | None) -> None:
    if method not in methods:
        raise InputError(f"the method must be one of {', '.join(methods)}, not {method!r}")
    if not 0 <= strength < math.inf:
        raise InputError(f"the strength must be 0 or more, not {strength}")
    if iterations is not None and not (hasattr(iterations, "__index__") and iterations >= 1):
        raise InputError(f"iterations must be a whole number of at least 1, not {iterations!r}")

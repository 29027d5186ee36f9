"""What SART and EM back-project, from the measured line integrals b and the image's own, p.

An item is one line of a view, along the last axis of the projectors' layout.
"""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.ct.kernels.footprints import Floats2, Floats3
from biolanes.imaging.kernels.chunks import load_masked, store_masked


@ln.kernel(lanes=np.float32)
def sart(item: int, measured: Floats3, per_length: Floats2, lines_are_rows: bool, projected: Floats3) -> None:
    """p <- (b - p) / L, where `per_length[view, column]` is 1 / L."""
    view = item // projected.shape[1]
    line = item % projected.shape[1]
    values = projected[view, line]
    for at in range(0, len(values), ln.count()):
        factor = load_masked(per_length[view], at) if lines_are_rows else ln.splat(per_length[view, line], np.float32)
        store_masked(values, at, (load_masked(measured[view, line], at) - load_masked(values, at)) * factor)


@ln.kernel(lanes=np.float32)
def em(item: int, measured: Floats3, background: np.float32, projected: Floats3) -> None:
    """p <- max((b - p) / (p + background), -1)."""
    view = item // projected.shape[1]
    line = item % projected.shape[1]
    values = projected[view, line]
    for at in range(0, len(values), ln.count()):
        own = load_masked(values, at)
        store_masked(values, at, ln.maximum((load_masked(measured[view, line], at) - own) / (own + background), -1))

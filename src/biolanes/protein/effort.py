"""Keeps a small job in the calling thread."""

from contextlib import AbstractContextManager, nullcontext

from biolanes import flow

_SERIAL_CELLS = 3e6  # aligning this many takes about as long as waking threads for each stage does


def suited(runtime: flow.Runtime, cells: float) -> AbstractContextManager[flow.Runtime]:
    """The runtime for a job of at most so many nodes times residues."""
    small = cells <= _SERIAL_CELLS and runtime.threads > 1 and not (runtime.has_devices or runtime.is_distributed)
    return flow.Runtime(threads=1) if small else nullcontext(runtime)

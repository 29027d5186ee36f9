"""Keeps a small job in the calling thread."""

from contextlib import AbstractContextManager, nullcontext

from biolanes import flow

_SERIAL_CELLS = 3e6  # aligning this many takes about as long as waking threads for each stage does


def is_small(runtime: flow.Runtime, cells: float) -> bool:
    """Whether a job of at most so many nodes times residues is better done without this runtime's workers."""
    return cells <= _SERIAL_CELLS and runtime.threads > 1 and not (runtime.has_devices or runtime.is_distributed)


def suited(runtime: flow.Runtime, cells: float) -> AbstractContextManager[flow.Runtime]:
    return flow.Runtime(threads=1) if is_small(runtime, cells) else nullcontext(runtime)

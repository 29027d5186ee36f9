"""One kernel source for every vector unit.

A kernel is a plain Python function over the operations of `operations.py`. It is compiled once for each target, kept
on disk as object code, and linked on later runs without importing the compiler. docs/kernels.md is the manual.
"""

from biolanes.lanes import notices
from biolanes.lanes.arguments import Array1, Array2, Array3, Array4, Real, Work1, Work2, Work3, Work4, work
from biolanes.lanes.device_array import DeviceArray, frozen, output
from biolanes.lanes.kernel import Kernel, kernel
from biolanes.lanes.ledger import traffic
from biolanes.lanes.memory import empty, full
from biolanes.lanes.operations import *  # noqa: F403
from biolanes.lanes.operations import __all__ as _operations
from biolanes.lanes.recipe import KernelError
from biolanes.lanes.records import Record
from biolanes.lanes.targets import Target, cpu_targets, cuda_target, current_target, host_target, use

__all__ = [
    "Array1",
    "Array2",
    "Array3",
    "Array4",
    "DeviceArray",
    "Kernel",
    "KernelError",
    "Real",
    "Record",
    "Target",
    "Work1",
    "Work2",
    "Work3",
    "Work4",
    "cpu_targets",
    "cuda_target",
    "current_target",
    "empty",
    "frozen",
    "full",
    "host_target",
    "kernel",
    "notices",
    "output",
    "traffic",
    "use",
    "work",
]
__all__ += _operations

"""Runs a kernel over a stack: packs its operands, sizes its workspace, and collects the status of each matrix."""

import itertools
from typing import Any

import numpy as np

from biolanes import flow, lanes
from biolanes.lanes.matrices import COMPLEX, ORDER, SHARED, SHARED_BYTES
from biolanes.linalg.arrays import Array
from biolanes.linalg.batched.kernels import stacks
from biolanes.linalg.blocked.kernels import views
from biolanes.linalg.gpu import memory
from biolanes.linalg.stack import LONGEST_SLICE, Results, Stack

OWN_FORM_FROM = 1000
"""With fewer matrices than this, a kernel for just their order could never repay its compilation."""
WARP = 32
"""The most lanes on any target. A slice whose length is a multiple of this fills whole vectors on all of them."""
_LARGEST_IN_GPU_REGISTERS = 4  # the largest order at which every kernel fits a GPU's registers


def is_batched(kernel: lanes.Kernel) -> bool:
    """Whether the kernel has a matrix in each lane. The others have a row across the lanes."""
    return hasattr(kernel, "orders")


def launch(
    kernel: lanes.Kernel, stack: Stack, entries: int, outputs: Results, *arguments: Any, transposed: bool = False
) -> None:
    """Runs `kernel(item, *constants, batch, *operands, *outputs, *arguments, work)`, and sets the stack's status.

    Args:
        entries: How many entries the kernel keeps in its workspace for each matrix.
        outputs: Contiguous arrays with the stack's leading axes.
        transposed: Whether the kernel gets the transposes of the first operand's matrices.
    """
    operands = [stack.flat(a) for a in stack.operands]
    if transposed:
        operands[0] = operands[0].swapaxes(1, 2)
    rows, columns = operands[0].shape[1:]
    results = [_as_reals(out).reshape(stack.size, -1) for out in outputs]
    status = np.zeros(stack.size + WARP, np.uint8)
    layout = _batched_layout if is_batched(kernel) else _blocked_layout

    def run(at: slice) -> None:
        """A device has another number of lanes, so the arguments are packed where the slice runs."""
        size = at.stop - at.start
        group, constants, work = layout(kernel, stack, entries)
        items = -(-size // group)
        batch = stacks.Batch(size, rows, columns, stack.sides, status[at.start : at.start + items * group])
        sources = [source(a[at]) for a in operands]
        targets = [(out[at] if stack.home else lanes.output(out[at])).reshape(-1) for out in results]
        placed = {"threads": stack.options.threads, "seconds": stack.seconds() * size / stack.size}
        flow.launch(kernel, items, *constants, batch, *sources, *targets, *arguments, work, **placed)

    if kernel.portable and not stack.home and (slices := _slices_for_device(stack, WARP if is_batched(kernel) else 1)):
        with flow.Runtime(stack.options.threads, stack.options.device):
            list(flow.map(run, slices, name=stack.routine.name, portable=True))
    else:
        run(slice(0, stack.size))
    stack.record(status[: stack.size])


def _slices_for_device(stack: Stack, group: int) -> list[slice]:
    """Slices that each fill the device, if a warp takes `group` matrices. The last one includes the remainder."""
    if stack.options.device == "cpu" or not (least := stack.options.least_warps()):
        return []
    if stack.size < least * group:
        flow.kept_on_cpu(f"a stack needs {least * group:,} matrices to fill it")
        return []
    size = max(least * group, int(stack.size * LONGEST_SLICE / stack.seconds()) // group * group)
    firsts = range(0, max(stack.size - size, 0) + 1, size)
    return [slice(*ends) for ends in itertools.pairwise([*firsts, stack.size])]


def _batched_layout(kernel: Any, stack: Stack, entries: int) -> tuple[int, tuple[int, ...], Any]:
    """The number of matrices in an item, the kernel's form (see `lanes.matrices`), and its workspace."""
    target = lanes.current_target()
    is_complex = stack.dtype.kind == "c"
    reals = entries * (2 if is_complex else 1)
    group = kernel.lanes(target)
    if target.threads == 1:
        has_own_form = stack.size >= OWN_FORM_FROM and stack.rows in kernel.orders
    else:
        has_own_form = 0 < stack.rows <= _LARGEST_IN_GPU_REGISTERS and not kernel.in_workspace
    if has_own_form and stack.rows == stack.columns and stack.sides == 1 and not is_complex:
        return group, (ORDER * stack.rows,), stacks.Workspace.sized(0, group)
    form = COMPLEX if is_complex else 0
    if target.threads > 1 and reals * 8 <= SHARED_BYTES and not kernel.in_workspace:
        return group, (form + SHARED,), stacks.Workspace.sized(0, group)
    return group, (form,), stacks.Workspace.sized(reals, group)


def _blocked_layout(kernel: Any, stack: Stack, entries: int) -> tuple[int, tuple[int, ...], Any]:
    """Like `_batched_layout`, with a second constant: the size of a warp's shared memory, or 0 on a CPU.

    It is the least of the compiled sizes that holds the first operand's matrix, and 0 if none does.
    """
    target = lanes.current_target()
    width = kernel.lanes(target, stack.real)
    room = 0
    if target.threads > 1 and kernel.portable:
        needed = stack.length * -(-stack.order // width) * width * stack.dtype.itemsize
        room = next((size for size in views.ROOMS if size >= needed), 0) // stack.real.itemsize
    return 1, (views.form_of(stack.dtype), room), views.Workspace.sized(entries, stack.length, stack.dtype, width)


def _as_reals(a: Array) -> Array:
    """A contiguous array in one axis, with each complex number as two reals."""
    return a.reshape(-1).view(a.real.dtype)


def source(a: Array) -> stacks.Source:
    """A stack with one leading axis, as kernels read it. It is copied only if a stride is negative or unaligned."""
    real = a.real.dtype
    if not a.flags.c_contiguous:
        strides = [stride if length > 1 else 0 for stride, length in zip(a.strides, a.shape, strict=True)]
        if getattr(a.flags, "aligned", True) and all(stride >= 0 and stride % a.itemsize == 0 for stride in strides):
            extent = sum(stride * (length - 1) for stride, length in zip(strides, a.shape, strict=True))
            data = memory.span(a, extent // a.itemsize + 1)
            return stacks.Source(data.view(real), *(stride // real.itemsize for stride in strides))
        a = memory.copied(a)
    parts = a.itemsize // real.itemsize
    _, rows, columns = a.shape
    return stacks.Source(_as_reals(a), rows * columns * parts, columns * parts, parts)

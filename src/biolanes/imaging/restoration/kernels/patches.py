"""Adds overlapping patches of a series back into the block that they were cut from."""

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import load_masked, store_masked
from biolanes.lanes import Array1, Array2, Array3, Array4


@ln.kernel(lanes=np.float32, cpu_only=True)
def add_patches(
    item: int,
    patches: Array4[np.float32],
    corners: Array2[np.int64],
    weights: Array1[np.float32],
    block: Array3[np.float32],
) -> None:
    """block[corner + offset] += weight * patch[offset]. An item is a plane of the block.

    The last axis of `patches` and of `block` runs over voxels and their frames, and so does a corner's last index.
    """
    for number in range(len(patches)):
        plane = item - corners[number, 0]
        if 0 <= plane < patches.shape[1]:
            start = corners[number, 2]
            for row in range(patches.shape[2]):
                source = patches[number, plane, row]
                target = block[item, corners[number, 1] + row][start : start + len(source)]
                for at in range(0, len(source), ln.count()):
                    store_masked(target, at, ln.fma(load_masked(source, at), weights[number], load_masked(target, at)))

"""Kernels for stacks of small matrices, one in each lane, and for chasing bulges down a band."""

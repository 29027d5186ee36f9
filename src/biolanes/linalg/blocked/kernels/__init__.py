"""Kernels in which all the lanes work on one matrix."""

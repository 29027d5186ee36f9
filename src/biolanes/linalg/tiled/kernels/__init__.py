"""Kernels for the later stages of a large eigenvalue or singular value problem."""

"""Kernels in which every lane works on a matrix of its own."""

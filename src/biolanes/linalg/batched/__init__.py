"""Stacks of small matrices, with one matrix in each vector lane."""

"""The kernels of binary morphology."""

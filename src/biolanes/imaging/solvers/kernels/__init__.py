"""The kernels of momentum and of the proximal steps."""

"""The kernels that only long targets need."""

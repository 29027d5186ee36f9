"""The kernels of non-local means and of the noise models."""

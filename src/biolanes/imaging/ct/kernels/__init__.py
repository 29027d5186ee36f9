"""The kernels of the CT projectors."""

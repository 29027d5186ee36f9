"""The kernels of the imaging toolkit. These modules import only NumPy and `lanes`."""

"""The kernels of the search pipeline, one module for each stage."""

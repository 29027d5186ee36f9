"""The kernels that match objects."""

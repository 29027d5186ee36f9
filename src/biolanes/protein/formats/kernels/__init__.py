"""The kernels that parse and print the bulk of each file."""

"""The kernels that print alignments."""

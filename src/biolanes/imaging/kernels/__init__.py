"""The kernels that several parts of the imaging toolkit share."""

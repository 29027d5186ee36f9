"""The kernels of the general hidden Markov models."""

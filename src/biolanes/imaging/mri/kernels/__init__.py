"""The wavelet kernels of MRI reconstruction."""

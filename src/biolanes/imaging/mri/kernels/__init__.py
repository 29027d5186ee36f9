"""The Fourier and wavelet kernels of MRI reconstruction."""

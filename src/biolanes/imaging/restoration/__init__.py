"""Denoising and deblurring."""

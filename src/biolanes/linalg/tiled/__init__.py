"""Algorithms for one large matrix, most of them on tiles that BLAS updates."""

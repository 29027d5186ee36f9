"""Databases of unaligned sequences."""

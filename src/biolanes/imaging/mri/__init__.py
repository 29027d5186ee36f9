"""Magnetic resonance: from undersampled k-space, Cartesian or not, to images."""

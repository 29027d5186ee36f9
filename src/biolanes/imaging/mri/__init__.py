"""Magnetic resonance: from undersampled Cartesian k-space to images."""

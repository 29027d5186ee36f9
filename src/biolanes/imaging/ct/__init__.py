"""Computed tomography: from raw projections to attenuation."""

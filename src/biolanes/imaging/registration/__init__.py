"""Rigid, affine and viscous-fluid registration."""

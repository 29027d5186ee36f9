"""Rigid, affine and viscous-fluid registration."""

from biolanes.imaging.registration.result import Registration
from biolanes.imaging.registration.stages import register

__all__ = ["Registration", "register"]

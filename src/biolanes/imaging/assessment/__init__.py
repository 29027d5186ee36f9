"""Tumour response over two or more visits."""

from biolanes.imaging.assessment.pipeline import assess
from biolanes.imaging.assessment.results import Assessment

__all__ = ["Assessment", "assess"]

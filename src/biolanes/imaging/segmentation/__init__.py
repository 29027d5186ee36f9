"""Lesion segmentation by active contours."""

from biolanes.imaging.segmentation.outlining import Outline, segment

__all__ = ["Outline", "segment"]

"""Lesion segmentation by active contours."""

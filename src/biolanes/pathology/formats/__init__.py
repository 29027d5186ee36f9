"""Readers and writers of segmentations and of results."""

"""Exact comparison of whole-slide segmentations, from outlines or label masks."""

from biolanes.exports import lazily

__getattr__, __dir__, __all__ = lazily(__name__)

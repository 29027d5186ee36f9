"""Medical images in 2D and 3D: reconstruction, restoration, registration, segmentation and tumour assessment."""

from biolanes.exports import lazily

__getattr__, __dir__, __all__ = lazily(__name__)

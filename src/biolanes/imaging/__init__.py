"""Medical images in 2D and 3D: reconstruction, restoration, registration, segmentation and tumour assessment."""

from biolanes.exports import lazily

_HOMES = {
    "assessment": ("Assessment", "assess"),
    "assessment.study": ("assess_study",),
    "ct.geometry": ("Geometry",),
    "ct.projector": ("Projector",),
    "ct.reconstruction": ("reconstruct_ct",),
    "formats.masks": ("read_mask",),
    "formats.volumes": ("read", "write"),
    "mri.reconstruction": ("reconstruct_mri",),
    "raw": ("reconstruct",),
    "registration": ("Registration", "register"),
    "restoration": ("denoise",),
    "segmentation": ("segment",),
    "sparse": ("cosamp", "iht"),
    "volume": ("Volume",),
}

__all__ = [name for names in _HOMES.values() for name in names]

__getattr__, __dir__ = lazily(__name__, _HOMES)

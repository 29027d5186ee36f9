"""Medical images in 2D and 3D: reconstruction, restoration, registration, segmentation and tumour assessment."""

from importlib import import_module
from typing import Any

_HOMES = {
    "Assessment": "assessment",
    "Geometry": "ct.geometry",
    "Projector": "ct.projector",
    "Registration": "registration",
    "Volume": "volume",
    "assess": "assessment",
    "assess_study": "assessment.study",
    "cosamp": "sparse",
    "denoise": "restoration",
    "iht": "sparse",
    "read": "formats.volumes",
    "read_mask": "formats.masks",
    "reconstruct": "raw",
    "reconstruct_ct": "ct.reconstruction",
    "reconstruct_mri": "mri.reconstruction",
    "register": "registration",
    "segment": "segmentation",
    "write": "formats.volumes",
}
"""The module of each public name. It is imported when the name is first used."""

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

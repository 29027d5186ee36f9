"""An image and its place in the patient."""

import datetime
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.errors import InputError, InputWarning

Floats = NDArray[np.float32]

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Turns an affine to RAS into one to LPS, the axes of DICOM and ITK, and back."""


class Pseudonym(NamedTuple):
    """Digests of what identifies a DICOM scan's patient. They can be compared only under the same `key`."""

    key: bytes | None
    identifier: bytes | None
    name: bytes | None
    birth: bytes | None

    def contradicts(self, other: "Pseudonym") -> bool:
        """Whether these are two patients. Names change, so they count only where an identifier is missing."""
        by_name = not (self.identifier and other.identifier)
        pairs = [
            (self.name, other.name) if by_name else (self.identifier, other.identifier),
            (self.birth, other.birth),
        ]
        return self.key == other.key and any(one and two and one != two for one, two in pairs)


@dataclass(frozen=True, eq=False, repr=False)
class Raster:
    """What a `Volume` and a `Series` share: voxels, their place in the patient, and where they came from.

    Attributes:
        data: The voxels, indexed from i on as nibabel and ITK number them. Files store i fastest, so what is read is in
            Fortran order; it has the stored type, or float32 if the file rescales its values.
        affine: 4 x 4, from (i, j, k, 1) to millimetres towards the right, the front and the head (RAS). In 2D, k is 0.
        modality: DICOM's code, such as "MR", "CT" or "PT", if the file names one.
        date: The day of the scan, if the file has it. It identifies the patient, so it is never written or shown.
        name: What messages call the image. A path may identify the patient too, so it goes into no output.
        history: What was done to the image, with the choices made and whether the solver converged.
        has_spacing: False if the file states no pixel spacing. `affine` then counts pixels.
        has_thickness: False for a single slice whose file states no thickness. It has lengths, but no volume.
        patient: For DICOM, what tells this patient from another without saying who either is.
        dicom_files: For DICOM, the files that hold the slices.
    """

    data: NDArray[Any]
    affine: NDArray[np.float64] = field(default_factory=lambda: np.eye(4))
    modality: str | None = None
    date: datetime.date | None = None
    name: str = "the image"
    history: Any = None
    has_spacing: bool = True
    has_thickness: bool = True
    patient: Pseudonym | None = None
    dicom_files: tuple[str, ...] = ()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres from a voxel to the next, along each axis of `data` that lies in space."""
        return tuple(spacing_of(self.affine)[: self.data.ndim].tolist())

    def real(self) -> NDArray[Any]:
        """Returns `data`, after refusing complex voxels."""
        if self.data.dtype.kind == "c":
            raise InputError(f"{self.name}: its voxels are complex numbers; take their magnitude first")
        return self.data

    def planes(self) -> Floats:
        """The voxels as kernels index them: C-contiguous float32 `[k, j, i]`, or `[t, k, j, i]` for a series.

        A 2D image has one plane. It may be `data`'s own memory.
        """
        return np.ascontiguousarray(np.atleast_3d(self.real()).T, np.float32)

    def with_data(self, data: ArrayLike, history: Any = None) -> Self:
        """The same image with other voxels, which are indexed like `data`."""
        return replace(self, data=np.asarray(data), history=history)


@dataclass(frozen=True, eq=False, repr=False)
class Volume(Raster):
    """A 2D or 3D image, whose `data` is indexed `[i, j]` or `[i, j, k]`. `Raster` describes the attributes."""

    def __post_init__(self) -> None:
        data = np.asarray(self.data)
        affine = np.array(self.affine, np.float64)
        if data.ndim not in (2, 3) or data.size == 0:
            raise InputError(f"{self.name}: is {data.ndim}D ({shape_text(data.shape)}), but a 2D or 3D image is needed")
        if data.dtype.kind not in "biufc":
            raise InputError(f"{self.name}: its voxels are not single numbers, but {data.dtype}")
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise InputError(f"{self.name}: its affine must be a finite 4 x 4 matrix that gives voxels a volume")
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "affine", affine)

    def __repr__(self) -> str:
        spacing = shape_text(tuple(f"{step:.3g}" for step in self.spacing))
        size = f"each {spacing} mm" if self.has_spacing else "of unknown size"
        return f"<Volume of {shape_text(self.shape)} {self.data.dtype} voxels, {size}>"

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def voxel_ml(self) -> float:
        """The volume of a voxel in millilitres. On a sheared grid it is less than the product of `spacing`."""
        return abs(float(np.linalg.det(self.measurable(volumes=True).affine[:3, :3]))) / 1000

    def measurable(self, *, volumes: bool = False) -> "Volume":
        """Returns the image itself, after refusing one in which lengths, or if asked volumes, can't be measured."""
        if not self.has_spacing:
            raise InputError(f"{self.name}: has no pixel spacing, so it can't be measured")
        if volumes and not self.has_thickness:
            raise InputError(f"{self.name}: is one slice with no stated thickness, so its volume can't be measured")
        return self

    def with_stated_steps(self, stated: ArrayLike) -> "Volume":
        """The same volume, marked by whether its file states the step along each of i, j and k."""
        along_i, along_j, along_k = np.asarray(stated, bool).tolist()
        is_one_slice = self.shape[2:] in ((), (1,))
        has_spacing = along_i and along_j and (along_k or is_one_slice)
        return replace(self, has_spacing=has_spacing, has_thickness=along_k or not is_one_slice)

    def with_planes(self, planes: NDArray[Any]) -> "Volume":
        """A volume on the same grid with other voxels, which are indexed `[k, j, i]`."""
        return self.with_data(planes.T.reshape(self.shape))


def spacing_of(affine: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    """Millimetres from a voxel to the next, along all three axes."""
    return np.linalg.norm(affine[:3, :3], axis=0)


def shape_text(shape: tuple[Any, ...]) -> str:
    """A shape as messages give it, such as "512 x 512 x 40"."""
    return " x ".join(map(str, shape))


def fill_missing(values: Floats, name: str) -> tuple[Floats, NDArray[np.bool_] | None]:
    """Gives each NaN or infinite voxel its nearest finite neighbour's value, in a copy, and warns how many there are.

    Returns the filled array and where those voxels are, or the array itself and None.
    """
    from biolanes.flow.arrays import extremes  # reading a file needs neither threads nor kernels

    if np.isfinite(extremes(values)).all():
        return values, None
    from scipy import ndimage

    missing = ~np.isfinite(values)
    if missing.all():
        raise InputError(f"{name}: every voxel is NaN or infinite")
    count = int(missing.sum())
    voxels = "1 voxel is" if count == 1 else f"{count:,} voxels are"
    warnings.warn(f"{name}: {voxels} NaN or infinite, and left out", InputWarning, stacklevel=2)
    (extent,) = ndimage.find_objects(missing.view(np.uint8))
    box = tuple(slice(max(axis.start - 1, 0), axis.stop + 1) for axis in extent)
    nearest = ndimage.distance_transform_edt(missing[box], return_distances=False, return_indices=True)
    filled = values.copy()
    holes = missing[box]
    filled[box][holes] = values[box][tuple(index[holes] for index in nearest)]
    return filled, missing

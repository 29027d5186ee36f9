"""FSL's gradient tables: NAME.bval and NAME.bvec, beside NAME.nii.gz.

A .bvec file gives directions along the voxel axes, with the first one reversed if those axes are right-handed.
"""

import os
import re
import warnings
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.files.reading import read_whole, refuse_zeros
from biolanes.imaging.formats.voxels import beside
from biolanes.imaging.series import Gradients, nearest_orthogonal
from biolanes.imaging.volume import spacing_of

_MOST_BYTES = 1 << 24


def _stem(image: str) -> str:
    return re.sub(r"(?i)(\.(nii|hdr|img|mgh|mgz|nrrd|nhdr|mha|mhd))?(\.(gz|bz2|xz|zst))?$", "", image, count=1)


def names_for(image: str) -> tuple[str, str]:
    """Where the table of an image is written."""
    return f"{_stem(image)}.bval", f"{_stem(image)}.bvec"


def files_beside(image: str) -> tuple[str | None, ...]:
    """The image's .bval and .bvec files, where they exist. FSL's own layout calls them bvals and bvecs, for `data`."""
    stem = _stem(image)
    folder, name = os.path.split(stem)
    return tuple(
        beside(stem, f".{kind}")
        or beside(stem, f".{kind}s")
        or (beside(os.path.join(folder, ""), f"{kind}s") if name == "data" else None)
        for kind in ("bval", "bvec")
    )


def read_beside(image: str, frames: int, affine: NDArray[np.float64]) -> Gradients | None:
    """The table of an image of so many frames, if it has one."""
    bval, bvec = files_beside(image)
    if bval is None or bvec is None:
        if alone := bval or bvec:
            message = f"{alone}: is left out, as a gradient table needs both a .bval and a .bvec file"
            warnings.warn(message, InputWarning, stacklevel=2)
        return None
    bvalues = _read_numbers(bval)
    if bvalues.shape not in ((1, frames), (frames, 1)):
        raise InputError(f"{bval}: has {bvalues.size} b-values, but {image} needs a row or a column of {frames}")
    if not (np.isfinite(bvalues) & (bvalues >= 0)).all():
        raise InputError(f"{bval}: a b-value is negative or not a number")
    vectors = _read_numbers(bvec)
    if vectors.shape not in ((3, frames), (frames, 3)):
        rows, columns = vectors.shape
        raise InputError(f"{bvec}: has {rows} rows of {columns} numbers, but {image} needs 3 rows of {frames}")
    vectors = vectors.T if len(vectors) == 3 else vectors
    # Some programs give NaN as the direction of an unweighted frame.
    return Gradients(bvalues.ravel(), np.where(np.isfinite(vectors), vectors, 0) @ _to_patient(affine).T)


def _to_patient(affine: NDArray[np.float64]) -> NDArray[np.float64]:
    axes = nearest_orthogonal(affine[:3, :3] / spacing_of(affine))
    return axes * (-1, 1, 1) if np.linalg.det(axes) > 0 else axes


def _read_numbers(path: str) -> NDArray[np.float64]:
    content = read_whole(path, _MOST_BYTES, "a gradient table")
    refuse_zeros(path, content)
    rows = []
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if words := re.findall(r'[^\s,;"]+', line.partition("#")[0]):
            try:
                rows.append([float(word) for word in words])
            except ValueError:
                raise InputError(f"{path}: line {number} holds something other than numbers") from None
    if len(set(map(len, rows))) != 1:
        raise InputError(f"{path}: {'its rows differ in length' if rows else 'is empty'}")
    return np.array(rows)


def write(bval: BinaryIO, bvec: BinaryIO, table: Gradients, affine: NDArray[np.float64]) -> None:
    np.savetxt(bval, table.bvalues[None], "%.10g")
    np.savetxt(bvec, (table.directions @ _to_patient(affine)).T.round(10) + 0.0, "%.10g")

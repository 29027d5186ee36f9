"""Masks in any format, laid on a scan's grid by their place in the patient."""

import itertools
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.dicom.signature import holds_dicom
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.volume import Volume

_SAME_GRID_VOXELS = 0.01  # two grids are the same if their corners are this close


def read_mask(source: Any, like: Any, *, structure: str | int | Sequence[str | int] | None = None) -> Volume:
    """A mask as integer labels on the grid of `like`: each voxel takes the label that lies at its centre.

    Args:
        source: A NIfTI, NRRD, RTSTRUCT or SEG file, a folder with one of the last two in it, a `Volume`, or an array
            of the shape of `like`. An image's labels are kept; probabilities are cut at one half.
        structure: Which of an RTSTRUCT's or a SEG's several structures, by name or number. If it is a list, they
            are labelled 1, 2 and so on.
    """
    like = as_volume(like).measurable()
    header = None
    if isinstance(source, str | os.PathLike) and holds_dicom(os.fspath(source)):
        from biolanes.imaging.formats.dicom import structures

        header = structures.find(os.fspath(source))
    if header is not None:
        name = header.path
        wanted = [structure] if isinstance(structure, str | int) else structure or []
        labels, drawn, outside = structures.read_structures(header, like, wanted)
    else:
        if not isinstance(source, str | os.PathLike | Volume):
            if np.shape(source) != like.shape:
                raise InputError(f"a mask given as an array must have the shape of {like.name}, {like.shape}")
            source = Volume(source, like.affine, name="the mask")
        mask = as_volume(source).measurable()
        if structure is not None:
            raise InputError(f"{mask.name}: only RTSTRUCT and SEG files have named structures")
        name = mask.name
        given = _labels(mask)
        drawn = bool(given.any())
        labels, outside = _resample_labels(given, mask.affine, like)
    if drawn and not labels.any():
        fault = "does not overlap" if outside else "covers the centre of no voxel of"
        raise InputError(f"{name}: the mask {fault} {like.name}. Was it drawn on another scan?")
    if outside:
        warnings.warn(f"{name}: part of the mask lies outside {like.name}, and is left out", InputWarning, stacklevel=2)
    return Volume(labels, like.affine, name=name, has_thickness=like.has_thickness)


def _labels(mask: Volume) -> NDArray[Any]:
    """The mask's values in the smallest unsigned type. Probabilities are rounded to 0 or 1."""
    values = mask.real()
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=0, posinf=np.inf, neginf=-np.inf)
        whole = np.rint(values)
        if not np.isfinite(whole).all() or (values.max() > 1.001 and np.abs(values - whole).max() > 0.01):
            raise InputError(f"{mask.name}: is not a mask: its values are neither whole labels nor probabilities")
        values = whole
    if values.min() < 0:
        raise InputError(f"{mask.name}: is not a mask: it has negative values")
    return values.astype(np.min_scalar_type(int(values.max())), copy=False)


def _resample_labels(labels: NDArray[Any], affine: NDArray[np.float64], like: Volume) -> tuple[NDArray[Any], bool]:
    """The labels on the grid of `like`, and whether some of them lie beyond it."""
    given = np.atleast_3d(labels)
    shape = np.array((*like.shape, 1)[:3])
    to_like = np.linalg.solve(like.affine, affine)
    corners = np.array(list(itertools.product(*((0, size) for size in shape), [1])))
    if given.shape == tuple(shape) and np.abs(corners @ to_like.T - corners).max() < _SAME_GRID_VOXELS:
        return labels.reshape(like.shape), False
    from scipy import ndimage

    out = np.zeros(tuple(shape), labels.dtype, order="F")
    voxels = np.argwhere(given)
    if not len(voxels):
        return out.reshape(like.shape, order="F"), False
    # Only the box that the labelled voxels reach is resampled.
    centres = voxels @ to_like[:3, :3].T + to_like[:3, 3]
    reach = np.abs(to_like[:3, :3]).sum(axis=1) / 2
    low = centres.min(axis=0)
    high = centres.max(axis=0)
    first = np.clip(np.floor(low - reach), 0, shape).astype(int)
    stop = np.clip(np.ceil(high + reach) + 1, first, shape).astype(int)
    if (stop > first).all():
        to_mask = np.linalg.inv(to_like)
        # The nudge sends every centre that lies exactly between two voxels the same way.
        offset = to_mask[:3, :3] @ first + to_mask[:3, 3] + 1e-4
        box = tuple(map(slice, first, stop))
        out[box] = ndimage.affine_transform(
            given, to_mask[:3, :3], offset, out[box].shape, order=0, mode="grid-constant"
        )
    return out.reshape(like.shape, order="F"), bool((low < -0.51).any() or (high > shape - 0.49).any())

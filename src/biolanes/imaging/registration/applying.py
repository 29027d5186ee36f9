"""`apply`: carries an image, labels or points through saved transforms."""

import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.volumes import as_image, as_volume
from biolanes.imaging.registration import initialisation
from biolanes.imaging.registration.grids import from_grid, grid_of
from biolanes.imaging.registration.result import Registration
from biolanes.imaging.registration.transforms.itk import read_transform
from biolanes.imaging.registration.transforms.points import Points, names_a_table, read_points
from biolanes.imaging.registration.transforms.steps import Transform
from biolanes.imaging.series import Series
from biolanes.imaging.volume import Volume


def apply(
    transform: Any,
    source: Any,
    like: Any = None,
    *,
    inverse: bool = False,
    labels: bool = False,
    interpolation: str = "linear",
    outside: float | None = None,
    threads: int | None = None,
    device: Any = "auto",
) -> Any:
    """Carry what belongs to a registration's moving scan over to its fixed scan, or with `inverse` the other way.

    Args:
        transform: A file of ITK's, a `Registration`, a `Transform`, or a 4 x 4 matrix from the fixed to the moving
            scan in RAS; or a list of these in the order of ANTs, which is a warp and then its affine.
        source: A volume or a series, which gives the same on the grid of `like`. Or the path of a table of points,
            which gives `Points`. Or, with no `like`, an array `[n, 3]` of points in RAS, which gives another.
        labels: Take the nearest voxel, and keep its type.
        interpolation: "linear" or "cubic".
        outside: The value where the image doesn't reach. The default is air for a CT, and otherwise 0.
    """
    with flow.Runtime(threads, device):
        chain = as_transform(transform)
        if names_a_table(source):
            source = read_points(source)
        if isinstance(source, Points) or (like is None and isinstance(source, np.ndarray | list | tuple)):
            # An image is resampled by looking each fixed voxel up in the moving scan, so its points go the other way.
            move = chain if inverse else chain.inverse()
            return _moved_table(move, source) if isinstance(source, Points) else move(source)
        if like is None:
            raise InputError("an image needs the grid to put it on: give --like, or like=")
        if labels and (interpolation != "linear" or outside is not None):
            raise InputError("labels take the nearest voxel, and 0 outside, so they need no interpolation or outside")
        chain = chain.inverse() if inverse else chain
        return _resampled(chain, as_image(source), as_volume(like).measurable(), labels, interpolation, outside)


def as_transform(source: Any) -> Transform:
    if isinstance(source, Transform):
        return source
    if isinstance(source, Registration):
        return source.transform
    if isinstance(source, str | os.PathLike):
        return read_transform(source)
    if isinstance(source, list | tuple) and source and not isinstance(source[0], list | tuple):
        return Transform(tuple(step for each in source for step in as_transform(each).steps))
    matrix = np.array(source, np.float64)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 4:
        raise InputError("a transform that is a matrix must be 4 x 4, finite and invertible")
    return Transform((matrix,))


def _is_2d(transform: Transform) -> bool:
    return np.allclose(transform.affine[2], [0, 0, 1, 0], atol=1e-4)


def _moved_table(move: Transform, table: Points) -> Points:
    if len(table.axes) == 2 and not _is_2d(move):
        raise InputError("the table has only the columns x and y, but the transform is 3D; name its third column z")
    return table._replace(ras=move(table.ras))


def _resampled(
    chain: Transform, image: Volume | Series, like: Volume, labels: bool, interpolation: str, outside: float | None
) -> Volume | Series:
    grid = grid_of(like)
    first = (image[0] if isinstance(image, Series) else image).measurable()
    are_axial = first.ndim == like.ndim == 2 and not (first.affine[2, :2].any() or like.affine[2, :2].any())
    if are_axial and _is_2d(chain):  # it says nothing of the slices' heights
        lift = np.eye(4)
        lift[2, 3] = first.affine[2, 3] - like.affine[2, 3]
        chain = Transform((*chain.steps, lift))
    if not initialisation.overlap(grid, grid_of(first), chain.affine):
        message = f"{image.name}: the transform puts it outside {like.name}; it may be for the other direction"
        warnings.warn(message, InputWarning, stacklevel=3)
    mapping = chain.mapping(grid)

    def resample(volume: Volume) -> Any:
        return from_grid(like, mapping.labels(volume) if labels else mapping.image(volume, interpolation, outside))

    placed: dict[str, Any] = {"affine": like.affine, "has_thickness": like.has_thickness, "history": "transformed"}
    placed["dicom_files"] = ()  # it no longer lies on their slices
    if isinstance(image, Volume):
        return replace(image, data=resample(image), **placed)
    frames = np.stack([np.atleast_3d(frame).T for frame in flow.map(resample, image, name="frame")]).T
    gradients = image.gradients and image.gradients.rotated(np.linalg.inv(chain.affine))
    return replace(image, data=frames, gradients=gradients, **placed)

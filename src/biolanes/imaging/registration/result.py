"""The result of a registration: warped images, the displacement field and its Jacobian."""

import functools
import math
import os
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes
from biolanes.errors import InputError, InputWarning
from biolanes.files import FilePath
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.registration import folding
from biolanes.imaging.registration.grids import Matrix, from_grid, grid_of
from biolanes.imaging.registration.resampling import Mapping, combined
from biolanes.imaging.registration.transforms import itk
from biolanes.imaging.registration.transforms.steps import Field, Transform
from biolanes.imaging.volume import LPS, Floats, Volume

LEAST_GAIN = 0.001  # a fit that has risen by less is no better than its start


class Stage(NamedTuple):
    """One solver at one level. `step` is the level's mean voxel size in millimetres."""

    name: str
    step: float
    iterations: int
    converged: bool


@dataclass(frozen=True, eq=False, repr=False)
class Registration:
    """A map from each point of the fixed image to the same anatomy in the moving image.

    Attributes:
        affine: Its rigid or affine part, 4 x 4, in RAS millimetres.
        field: The fluid's displacement, which comes before `affine`, in the kernels' layout. See `displacement`.
        stages: The solvers that made it, in order.
        fit: How well the scans' edges agree under it: 1 if exactly, and about 0 for unrelated scans.
        start_fit: The same, where the registration started.
        doubt: Why it is not to be trusted, if it is not.
    """

    fixed: Volume
    moving: Volume
    affine: Matrix
    field: Floats
    metric: str
    stages: tuple[Stage, ...]
    fit: float = math.nan
    start_fit: float = math.nan
    doubt: str | None = None

    def __repr__(self) -> str:
        return f"<Registration: {self}>"

    def __str__(self) -> str:
        outcome = "converged" if self.converged else "did not converge"
        if self.converged and self.fit < self.start_fit + LEAST_GAIN:
            outcome = "already aligned"
        return f"{self.stages[-1].name} registration by {self.metric}, {outcome}"

    @property
    def converged(self) -> bool:
        """Whether the last level met its tolerance, and the fit leaves no `doubt`."""
        return self.stages[-1].converged and self.doubt is None

    @functools.cached_property
    def warped(self) -> Volume:
        """The moving image on the fixed image's grid."""
        return self.apply(self.moving)

    def apply(self, image: Any, outside: float | None = None, *, interpolation: str = "linear") -> Volume:
        """Any image in the moving image's space, on the fixed image's grid.

        Args:
            outside: The value where the image doesn't reach. The default is air for a CT, and otherwise 0.
            interpolation: "linear", or "cubic" for B-splines, which blur less.
        """
        volume = self._in_moving_space(image)
        return self._on_fixed(volume, self._mapping.image(volume, interpolation, outside))

    def apply_to_labels(self, labels: Any) -> Volume:
        """Like `apply`, from the nearest voxel, in the labels' own type."""
        volume = self._in_moving_space(labels)
        return self._on_fixed(volume, self._mapping.labels(volume))

    @property
    def _mapping(self) -> Mapping:
        grid = grid_of(self.fixed)
        return Mapping(grid, self.affine @ grid.affine, self.field)

    @property
    def jacobian(self) -> Volume:
        """For each fixed voxel, its volume in the moving image over its own. Above 1, the tissue has grown."""
        grid = grid_of(self.fixed)
        values = folding.determinants(self.field, grid)[0] if len(self.field) else lanes.full(grid.shape, 1, np.float32)
        values *= np.float32(np.linalg.det(self.affine))
        return Volume(
            from_grid(self.fixed, values), self.fixed.affine, history=str(self), has_thickness=self.fixed.has_thickness
        )

    @property
    def displacement(self) -> NDArray[np.float32]:
        """`[i, j, k, 3]`: RAS millimetres from each fixed voxel to its match in the moving image, all stages in one."""
        return self._displacement(np.eye(4))

    @property
    def transform(self) -> Transform:
        """The map itself, which can be inverted and used on points."""
        fluid_part = [Field(grid_of(self.fixed), self.field, "the registration")] if len(self.field) else []
        return Transform((*fluid_part, self.affine))

    def save_transform(self, path: FilePath) -> None:
        """Write `affine` as ITK's text (.tfm, .txt) or as ANTs does (.mat); or all stages as a field (.nii)."""
        if not is_linear_name(path):
            self.write_field(path)
            return
        if len(self.field):
            message = f"{os.fspath(path)}: holds only the rigid and affine stages; the whole transform is the field"
            warnings.warn(f"{message}, which is saved under a name that ends in .nii.gz", InputWarning, stacklevel=2)
        in_plane = self.fixed.ndim == 2 and not self.fixed.affine[2, :2].any()
        itk.write_linear(self.affine, path, 2 if in_plane else 3)

    def write_field(self, path: FilePath) -> None:
        """Write the displacement as ITK and 3D Slicer read a transform: NIfTI vectors, in LPS millimetres."""
        from biolanes.imaging.formats import nifti, volumes

        check_field_name(path)
        vectors = self._displacement(LPS)[..., : self.fixed.ndim]
        with volumes.open_image(path) as stream:
            shape = (*self.fixed.shape, 1, 1)[:4]
            nifti.write(stream, vectors.reshape(*shape, -1), self.fixed, f"biolanes {self}", "vector")

    def _displacement(self, axes: Matrix) -> NDArray[np.float32]:
        grid = grid_of(self.fixed)
        of_field = axes @ self.affine @ grid.affine
        return from_grid(self.fixed, combined(grid.shape, of_field - axes @ grid.affine, of_field, self.field))

    def _in_moving_space(self, image: Any) -> Volume:
        """Reads an image. A bare array of the moving image's shape is taken to lie on its grid."""
        if isinstance(image, np.ndarray) and image.shape == self.moving.shape:
            return Volume(image, self.moving.affine)
        return as_volume(image).measurable()

    def _on_fixed(self, source: Volume, values: NDArray[Any]) -> Volume:
        return replace(
            source,
            data=from_grid(self.fixed, values),
            affine=self.fixed.affine,
            history=str(self),
            has_thickness=self.fixed.has_thickness,
            dicom_files=(),  # it no longer lies on their slices
        )


def is_linear_name(path: FilePath) -> bool:
    """Whether a name for a transform is that of a linear file, and not of a field. Any other name is refused."""
    name = os.fspath(path)
    if not name.lower().endswith((*itk.LINEAR_SUFFIXES, ".nii", ".nii.gz")) and not name.startswith("/dev/"):
        raise InputError(
            f"{name}: the name of a transform must end in .tfm, .txt or .mat, or for a field .nii or .nii.gz"
        )
    return not name.lower().endswith((".nii", ".nii.gz"))


def check_field_name(path: FilePath) -> None:
    name = os.fspath(path)
    if not name.lower().endswith((".nii", ".nii.gz")) and not name.startswith("/dev/"):
        raise InputError(f"{name}: a displacement field is written as NIfTI, so its name must end in .nii or .nii.gz")

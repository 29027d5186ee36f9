"""The result of a registration: warped images, the displacement field and its Jacobian."""

import functools
import math
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.registration import fluid
from biolanes.imaging.registration.grids import Matrix, from_grid, grid_of
from biolanes.imaging.registration.kernels import deformation
from biolanes.imaging.registration.kernels.bands import band_count
from biolanes.imaging.registration.resampling import Mapping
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
        values = fluid.determinants(self.field, grid)[0] if len(self.field) else lanes.full(grid.shape, 1, np.float32)
        values *= np.float32(np.linalg.det(self.affine))
        return Volume(
            from_grid(self.fixed, values), self.fixed.affine, history=str(self), has_thickness=self.fixed.has_thickness
        )

    @property
    def displacement(self) -> NDArray[np.float32]:
        """`[i, j, k, 3]`: RAS millimetres from each fixed voxel to its match in the moving image, all stages in one."""
        return self._displacement(np.eye(4))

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
        matrices = (matrix[:3].astype(np.float32) for matrix in (of_field - axes @ grid.affine, of_field))
        out = lanes.empty((3, *grid.shape), np.float32)
        flow.launch(deformation.to_world, band_count(grid.shape), self.field, *matrices, out)
        return from_grid(self.fixed, out)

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
        )


def check_field_name(path: FilePath) -> None:
    name = os.fspath(path)
    if not name.lower().endswith((".nii", ".nii.gz")) and not name.startswith("/dev/"):
        raise InputError(f"{name}: a displacement field is written as NIfTI, so its name must end in .nii or .nii.gz")

"""Volumes of one grid that were scanned in turn, and the diffusion gradients that they were scanned with."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.errors import InputError
from biolanes.imaging.volume import Raster, Volume, shape_text


class Gradients(NamedTuple):
    """The diffusion weighting of each frame."""

    bvalues: NDArray[np.float64]  # [t], in s/mm^2
    directions: NDArray[np.float64]  # [t, 3], towards the right, the front and the head; zero where there is none

    def rotated(self, matrices: ArrayLike) -> "Gradients":
        """The table after each frame's anatomy has been moved by its own 3 x 3 or 4 x 4 matrix, in RAS."""
        turns = nearest_orthogonal(np.asarray(matrices, np.float64)[..., :3, :3])
        return Gradients(self.bvalues, (turns @ self.directions[..., None])[..., 0])


def nearest_orthogonal(matrices: NDArray[np.float64]) -> NDArray[np.float64]:
    """The rotation or reflection that is left of each matrix without its scale and shear."""
    left, _, right = np.linalg.svd(matrices)
    return left @ right


@dataclass(frozen=True, eq=False, repr=False)
class Series(Raster):
    """A 4D image, such as a diffusion or a functional scan. `series[t]` is a `Volume`.

    Attributes:
        data: The voxels, indexed `[i, j, k, t]`. What is read is in Fortran order, so each frame is contiguous.
        gradients: The table of a diffusion scan.
        interval: Seconds from a frame to the next, if the file states them.

    The other attributes are those of any `Raster`.
    """

    name: str = "the series"
    gradients: Gradients | None = None
    interval: float | None = None

    def __post_init__(self) -> None:
        data = np.asarray(self.data)
        if data.ndim != 4 or data.size == 0:
            raise InputError(f"{self.name}: is {data.ndim}D ({shape_text(data.shape)}), but a 4D series is needed")
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "affine", self[0].affine)
        if self.gradients is not None:
            bvalues, directions = (np.asarray(column, np.float64) for column in self.gradients)
            if bvalues.shape != (len(self),) or directions.shape != (len(self), 3):
                raise InputError(f"{self.name}: each of its {len(self)} frames needs one b-value and one direction")
            object.__setattr__(self, "gradients", Gradients(bvalues, directions))

    @classmethod
    def like(
        cls, grid: Volume, data: NDArray[Any], gradients: Gradients | None = None, interval: float | None = None
    ) -> "Series":
        """A series of frames that lie where `grid` does."""
        attributes: dict[str, Any] = vars(grid) | {"data": data}
        return cls(**attributes, gradients=gradients, interval=interval)

    def __len__(self) -> int:
        return self.data.shape[3]

    def __getitem__(self, frame: int) -> Volume:
        shared = {each.name: getattr(self, each.name) for each in fields(Volume)}
        shared["data"] = self.data[..., frame]
        return Volume(**shared)

    def __iter__(self) -> Iterator[Volume]:
        return (self[frame] for frame in range(len(self)))

    def __repr__(self) -> str:
        return f"<Series of {len(self)} frame{'s' * (len(self) != 1)}{repr(self[0]).removeprefix('<Volume')}"

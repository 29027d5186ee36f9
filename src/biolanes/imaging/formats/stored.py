"""An image whose header has been read. Each format gives one, from which come a volume, a series or a description."""

import datetime
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes.errors import InputError
from biolanes.imaging.series import Gradients, Series
from biolanes.imaging.volume import Pseudonym, Volume, shape_text


class NoChoiceError(InputError):
    """A frame or a series was asked of an input that has only one. `option` is "frame" or "series"."""

    option = ""

    @classmethod
    def of(cls, option: str, message: str) -> "NoChoiceError":
        error = cls(message)
        error.option = option
        return error


class Stored(NamedTuple):
    """What is known before the voxels are read."""

    name: str
    sizes: tuple[int, ...]  # along i, j and k, and then along any number of axes of frames
    affine: NDArray[np.float64]
    voxels: Callable[[range], NDArray[Any]]  # reads consecutive frames, as `[i, j, k, t]`
    stated: ArrayLike = (True, True, True)  # whether the file states the step along each of i, j and k
    modality: str | None = None
    date: datetime.date | None = None
    patient: Pseudonym | None = None
    dicom_files: tuple[str, ...] = ()
    gradients: Gradients | None = None
    interval: float | None = None

    @property
    def frames(self) -> int:
        return math.prod(self.sizes[3:])

    def volume(self, frame: int | None) -> Volume:
        self.check_sizes()
        if self.frames > 1 and frame is None:
            raise InputError(
                f"{self.name}: is {len(self.sizes)}D ({shape_text(self.sizes)}), but a 2D or 3D image is needed. "
                f"Choose one of its {self.frames} volumes with --frame, or frame="
            )
        index = checked_frame(self.name, frame, self.frames)
        return self.grid(self.voxels(range(index, index + 1)).reshape(self.sizes[:3], order="F"))

    def series(self) -> Series:
        self.check_sizes()
        data = self.voxels(range(self.frames))
        return Series.like(self.grid(data[..., 0]), data, self.gradients, self.interval)

    def grid(self, data: NDArray[Any]) -> Volume:
        """A volume of the given voxels, in this image's place."""
        sources: dict[str, Any] = {"patient": self.patient, "dicom_files": self.dicom_files}
        return Volume(data, self.affine, self.modality, self.date, self.name, **sources).with_stated_steps(self.stated)

    def check_sizes(self) -> None:
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            size = shape_text(self.sizes) or 0
            raise InputError(f"{self.name}: the header gives a size of {size}, not that of a 2D or 3D image")


def checked_frame(path: str, frame: int | None, frames: int) -> int:
    """The index of the frame that was asked for, or 0 if none was."""
    if not 0 <= (frame or 0) < frames:
        message = f"{path}: has no frame {frame}; its frames are 0 to {frames - 1}"
        raise NoChoiceError.of("frame", message) if frames == 1 else InputError(message)
    return frame or 0

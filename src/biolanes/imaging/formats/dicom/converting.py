"""Runs dcm2niix, which knows each vendor's mosaics, grids, order of frames, scaling and gradient tables.

It works in a private folder, which is removed as soon as it ends. Its results live on as nameless mapped files.
"""

import os
import re
import subprocess
import tempfile
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats import gradients
from biolanes.imaging.formats.dicom import pixels
from biolanes.imaging.formats.dicom.files import Slice, Stack
from biolanes.imaging.formats.voxels import require_room, rescaled
from biolanes.imaging.series import Gradients
from biolanes.imaging.volume import LPS

# Ignore the user's settings, write plain NIfTI with no sidecar, and neither crop nor turn it.
_OPTIONS = ("-g", "i", "-z", "n", "-b", "n", "-x", "i", "-f", "scan")
_SECOND_VERSIONS = re.compile(r"_(ADC|Eq|Tilt|Crop)")  # of voxels that another of its files holds too
_COMPONENTS = re.compile(r"_(ph|real|imaginary|fieldmaphz)")
_SLICES_IN_MOSAIC = (0x0019, "SIEMENS MR HEADER", 0x0A)


class Part(NamedTuple):
    """One of the files that a series becomes. Each echo, and the phase beside the magnitude, has its own."""

    stored: NDArray[Any]  # [i, j, k, t], with i along a row, j down a column, and k along their normal
    slope: float
    intercept: float
    affine: NDArray[np.float64]
    component: str  # empty for the magnitude
    gradients: Gradients | None
    interval: float | None

    def frame(self, index: int) -> NDArray[Any]:
        return rescaled(np.array(self.stored[..., index], order="F"), self.slope, self.intercept)


def is_tiled(one: Slice) -> bool:
    """Whether the image holds a whole volume's slices side by side: Siemens' mosaic, or United Imaging's grid."""
    return any(word in (one.header.get("ImageType") or ()) for word in ("MOSAIC", "VFRAME"))


def convert(path: str, stack: Stack, tiles: int | None = None) -> list[Part]:
    """The magnitudes and then the other components, each in the order of its echoes. It is empty if dcm2niix fails.

    `tiles` is the number of slices in a mosaic whose header has lost it.
    """
    import dcm2niix

    headers = list(dict.fromkeys(one.header for one in stack))
    for header in headers:
        pixels.require_whole(header)
    require_room(path, (len(stack), *stack[0].shape), np.dtype(np.float32))
    with tempfile.TemporaryDirectory(prefix="biolanes-") as folder:
        for number, header in enumerate(headers):
            name = os.path.join(folder, f"{number:06}.dcm")
            if tiles:
                _copy_with_count(header.path, name, tiles)
            else:
                os.symlink(os.path.abspath(header.path), name)
        # What it prints may name the patient.
        ended = subprocess.run([dcm2niix.bin, *_OPTIONS, "-o", folder, folder], capture_output=True, input=b"")
        names = [name for name in os.listdir(folder) if name.endswith(".nii") and not _SECOND_VERSIONS.search(name)]
        names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
        parts = [] if ended.returncode else [_load(os.path.join(folder, name), stack[0]) for name in names]
    for header in headers:
        header.read(0, 0)  # which refuses a file that has been written to meanwhile
    return sorted(parts, key=lambda part: part.component)


def _load(name: str, first: Slice) -> Part:
    import nibabel
    from nibabel import orientations

    image: Any = nibabel.load(name)
    stored = image.dataobj.get_unscaled().reshape(*(*image.shape, 1)[:3], -1, order="F")
    turn = orientations.io_orientation(np.pad(first.directions, (0, 1)) @ LPS @ image.affine)
    component = _COMPONENTS.search(os.path.basename(name))
    frames = stored.shape[3]
    return Part(
        orientations.apply_orientation(stored, turn),
        float(image.dataobj.slope),
        float(image.dataobj.inter),
        image.affine @ orientations.inv_ornt_aff(turn, stored.shape),
        component[1] if component else "",
        gradients.read_beside(name, frames, image.affine) if frames > 1 else None,
        (float(image.header["pixdim"][4]) or None) if frames > 1 else None,
    )


def convert_tiled(path: str, stack: Stack) -> list[Part]:
    """The parts of a series of mosaics or grids."""
    parts = convert(path, stack, _count_tiles(path, stack[0]) if _is_stripped(stack[0]) else None)
    if not parts or parts[0].stored.shape[:2] == stack[0].shape[::-1]:
        raise InputError(f"{path}: has many slices in each image, and dcm2niix can't unpack them")
    return parts


def _is_stripped(one: Slice) -> bool:
    """Whether the image is a mosaic with none of the private attributes that count its slices."""
    import pydicom

    dataset = pydicom.dcmread(one.path, stop_before_pixels=True, force=True)
    has_count = any(tag >> 16 == 0x0029 or tag & 0xFFFF00FF == 0x0019000A for tag in dataset.keys())  # noqa: SIM118
    return "MOSAIC" in one.header["ImageType"] and not has_count


def _count_tiles(path: str, one: Slice) -> int:
    """The number of slices in a mosaic that an anonymiser has stripped, if its acquisition matrix tells it.

    Siemens fills a square of tiles row by row, and leaves the last ones black.
    """
    refusal = f"{path}: is a Siemens mosaic without the private header that says how to unpack it"
    if np.abs(one.directions[2]).argmax() == 0:
        raise InputError(f"{refusal}, and its slices are sagittal, so left can't be told from right")
    side = max(one.header.get("AcquisitionMatrix") or [0])
    across = max(one.shape) // side if side else 0
    if across < 2 or max(one.shape) % side or min(one.shape) % across:
        raise InputError(refusal)
    (image,) = pixels.frames(one.header, [0])
    tiles = image.reshape(across, one.shape[0] // across, across, -1).swapaxes(1, 2).astype(np.float32)
    # In an interpolated scan each slice covers several tiles, so neighbouring tiles differ more than distant ones.
    changes = [np.abs(tiles[:, apart:] - tiles[:, :-apart]).mean() for apart in range(1, min(across, 3))]
    if changes[0] > 1.2 * changes[-1]:
        raise InputError(f"{refusal}, and its tiles are not the size of its acquisition matrix")
    count = int(np.flatnonzero(tiles.any(axis=(2, 3))).max(initial=0)) + 1
    count = max(count, (across - 1) ** 2 + 1)
    message = f"{refusal}. It is taken to have {count} slices, in the order of their normal: check that it is upright"
    warnings.warn(message, InputWarning, stacklevel=2)
    return count


def _copy_with_count(source: str, destination: str, tiles: int) -> None:
    import pydicom

    dataset = pydicom.dcmread(source, force=True)
    dataset.Manufacturer = "SIEMENS"
    group, creator, element = _SLICES_IN_MOSAIC
    dataset.private_block(group, creator, create=True).add_new(element, "US", tiles)
    dataset.save_as(destination)

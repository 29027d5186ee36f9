"""Other libraries' readers and writers. Voxels are `[i, j, k]`, in memory.

As a program, it converts an image as a user's script would: `python _file_peers.py LIBRARY SOURCE DESTINATION`.
"""

import os
import sys
from typing import Any

import numpy as np


def read_with_simpleitk(path: str) -> Any:
    import SimpleITK as sitk

    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if os.path.isdir(path) else path)


def read_with_pydicom(path: str) -> np.ndarray:
    """The usual few lines, which sort and rescale the slices and check nothing."""
    import pydicom

    def height(dataset: Any) -> float:
        along, down = np.reshape(dataset.ImageOrientationPatient, (2, 3))
        return np.cross(along, down) @ dataset.ImagePositionPatient

    def values(dataset: Any) -> np.ndarray:
        slope = float(dataset.get("RescaleSlope", 1))
        intercept = float(dataset.get("RescaleIntercept", 0))
        return dataset.pixel_array * np.float32(slope) + np.float32(intercept)

    datasets = [pydicom.dcmread(entry.path) for entry in os.scandir(path)]
    return np.stack([values(one) for one in sorted((one for one in datasets if "Rows" in one), key=height)]).T


def read_with_ismrmrd(path: str, shape: tuple[int, ...]) -> np.ndarray:
    """K-space `[slice, coil, x, y]`."""
    import ismrmrd

    kspace = np.zeros(shape, np.complex64)
    with ismrmrd.File(path, "r") as file:
        for line in file["dataset"].acquisitions[:]:
            kspace[line.idx.slice, ..., line.idx.kspace_encode_step_1] = line.data
    return kspace


def write_with_simpleitk(image: Any, path: str) -> None:
    import SimpleITK as sitk

    sitk.WriteImage(image, path, useCompression=not path.endswith(".nii"), compressionLevel=1)


if __name__ == "__main__":
    library, source, destination = sys.argv[1:]
    globals()[f"write_with_{library}"](globals()[f"read_with_{library}"](source), destination)

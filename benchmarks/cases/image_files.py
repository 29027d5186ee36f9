"""Reading DICOM, compressed images, masks and k-space beside SimpleITK, a plain pydicom script and ismrmrd.

nibabel and pynrrd are part of biolanes's readers, so they are not raced. No command only converts an image, so the
processes are scripts that read one and write it again.
"""

import sys
import tarfile
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import _file_peers as peers
from cases import _scans as scans
from harness import Case, Growth, Process, Setting, Trial

from biolanes import imaging

CONVERT = "import sys; from biolanes import imaging; imaging.write(imaging.read(sys.argv[1]), sys.argv[2])"
SCAN = (256, 256, 150), "i2"
SERIES = [  # the transfer syntax, and the shape
    ("ExplicitVRLittleEndian", (512, 512, 120)),
    ("ImplicitVRLittleEndian", (64, 64, 400)),
    ("JPEGLosslessSV1", (512, 512, 24)),
    ("JPEGLSLossless", (512, 512, 24)),
    ("JPEG2000Lossless", (512, 512, 8)),
    ("RLELossless", (512, 512, 24)),
]


def voxels(setting: Setting, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """A noisy brain. A few different slices are repeated, too far apart for a compressor to notice."""
    few = scans.brain(setting, (*shape[:2], 8), 0.5) * (200 if dtype == "u1" else 2000)
    few = np.abs(few + np.random.default_rng(setting.seed).normal(0, 0.01 * few.max(), few.shape)).astype(dtype)
    return np.asfortranarray(few[..., np.arange((*shape, 1)[2]) % 8].reshape(shape))


def same(ours: Any, theirs: Any) -> bool:
    import SimpleITK as sitk

    found, expected = (sitk.GetArrayFromImage(x).T if isinstance(x, sitk.Image) else x for x in (ours, theirs))
    return np.allclose(np.squeeze(found), np.squeeze(expected), rtol=1e-6, atol=1e-4)


def as_simpleitk(setting: Setting, data: np.ndarray) -> Any:
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(setting.threads)
    return sitk.GetImageFromArray(data.T)


def stored(setting: Setting, suffix: str, *layout: Any) -> str:
    path = (
        f"{tempfile.mkdtemp(dir=setting.scratch)}/scan{suffix}"  # SimpleITK would take a .nii beside a .nii.gz for it
    )
    peers.write_with_simpleitk(as_simpleitk(setting, voxels(setting, *layout)), path)
    return path


def series(setting: Setting, syntax: str, shape: tuple[int, ...]) -> str:
    """Each slice has the whole header of a real one, from a GE scanner."""
    import pydicom

    from tests.imaging.formats.dicom_files import encode

    with tarfile.open(setting.data("imaging/dicom/ge_tilt_uneven.tar.xz")) as archive:
        dataset = pydicom.dcmread(archive.extractfile(next(member for member in archive if member.isfile())))
    folder = tempfile.mkdtemp(dir=setting.scratch)
    planes = voxels(setting, shape, "i2").T
    dataset.update({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "RescaleIntercept": -1024})
    for index, name in enumerate(np.random.default_rng(setting.seed).permutation(len(planes))):
        encode(dataset, planes[index], getattr(pydicom.uid, syntax))
        dataset.update({"ImagePositionPatient": [-120, -130.5, 1.25 * index], "InstanceNumber": index + 1})
        dataset.save_as(f"{folder}/IM{name}", enforce_file_format=True)
    return folder


def real_series(setting: Setting, name: str) -> str:
    with tarfile.open(setting.data(f"imaging/dicom/{name}.tar.xz")) as archive:
        archive.extractall(folder := tempfile.mkdtemp(dir=setting.scratch), filter="data")
    return str(max(Path(folder).glob("**"), key=lambda inner: len(list(inner.iterdir()))))


def reading(setting: Setting, make: Any, *libraries: str) -> Trial:
    from biolanes import flow

    path = make()

    def ours() -> np.ndarray:
        with flow.Runtime(setting.threads):
            return imaging.read(path).data

    rivals = {name: partial(getattr(peers, f"read_with_{name.lower()}"), path) for name in libraries}
    return Trial(ours, rivals, same)


def writing(setting: Setting, suffix: str, *layout: Any) -> Trial:
    """The answers agree if SimpleITK reads the same from both files, and that of biolanes is not much larger."""
    from biolanes import flow

    data = voxels(setting, *layout)

    def contestant(write: Any, image: Any) -> Any:
        path = Path(tempfile.mkdtemp(dir=setting.scratch), f"out{suffix}")

        def run() -> Path:
            path.unlink(missing_ok=True)
            with flow.Runtime(setting.threads):
                write(image, str(path))
            return path

        return run

    def agree(ours: Path, theirs: Path) -> bool:
        small = ours.stat().st_size <= 1.15 * theirs.stat().st_size
        return small and same(*(peers.read_with_simpleitk(str(path)) for path in (ours, theirs)))

    rivals = {"SimpleITK": contestant(peers.write_with_simpleitk, as_simpleitk(setting, data))}
    return Trial(contestant(imaging.write, imaging.Volume(data)), rivals, agree)


def conversion(setting: Setting, source: str, suffix: str, *program: str) -> Process:
    out = Path(tempfile.mkdtemp(dir=setting.scratch), f"out{suffix}")
    return Process([sys.executable, *program, source, out], partial(peers.read_with_simpleitk, str(out)), removes=[out])


def converting(setting: Setting, make: Any, suffix: str, *libraries: str) -> Trial:
    source = make()
    rivals = {name: conversion(setting, source, suffix, peers.__file__, name.lower()) for name in libraries}
    return Trial(conversion(setting, source, suffix, "-c", CONVERT), rivals, same)


def masking(setting: Setting) -> Trial:
    import SimpleITK as sitk

    scan, mask = (str(setting.data(f"imaging/tumours/sts042_{name}.nii.gz")) for name in ("ct", "mr_t1_mask"))
    like = imaging.read(scan)
    image = sitk.ReadImage(scan)
    theirs = lambda: sitk.Resample(sitk.ReadImage(mask), image, interpolator=sitk.sitkNearestNeighbor)  # noqa: E731
    return Trial(lambda: imaging.read_mask(mask, like).data, {"SimpleITK": theirs}, same)


def acquisitions(setting: Setting) -> Trial:
    import ismrmrd

    from biolanes.imaging.formats import kspace

    shape = (12, 8, 256, 192)
    path = str(setting.scratch / "scan.h5")
    data = np.random.default_rng(setting.seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
    lines = []
    for y, number in np.ndindex(shape[3], shape[0]):
        lines.append(line := ismrmrd.Acquisition.from_array(data[number, ..., y].copy()))
        line.idx.slice = number
        line.idx.kspace_encode_step_1 = y
    with ismrmrd.File(path, "w") as file:
        file["dataset"].acquisitions = lines
    with ismrmrd.Dataset(path) as dataset:
        space = "<encodedSpace><matrixSize><x>{2}</x><y>{3}</y><z>1</z></matrixSize></encodedSpace>".format(*shape)
        dataset.write_xml_header(f"<ismrmrdHeader><encoding>{space}</encoding></ismrmrdHeader>")
    rivals = {"ismrmrd": partial(peers.read_with_ismrmrd, path, shape)}
    return Trial(lambda: kspace.load(path, None, None, None, None).data, rivals, np.array_equal)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    for suffix in (".nii.gz", ".nrrd"):
        make = partial(stored, setting, suffix, *SCAN)
        yield Case(f"read {suffix}", "256x256x150 int16", "library", partial(reading, setting, make, "SimpleITK"))
        yield Case(f"write {suffix}", "256x256x150 int16", "library", partial(writing, setting, suffix, *SCAN))
    makers = {
        f"{'x'.join(map(str, shape))}, {syntax}": partial(series, setting, syntax, shape) for syntax, shape in SERIES
    }
    makers |= {f"real {name}": partial(real_series, setting, f"sts042_{name}") for name in ("mr_t1", "pet")}
    for index, (name, make) in enumerate(makers.items()):
        yield Case("read DICOM", name, "library", partial(reading, setting, make, "SimpleITK", "pydicom"))
        if index in (2, 6) or (index == 0 and setting.large):
            yield Case("DICOM to .nii.gz", name, "command", partial(converting, setting, make, ".nii.gz", "SimpleITK"))
    yield Case("read a mask", "from an MR's grid onto a CT's", "library", partial(masking, setting))
    yield Case("read ISMRMRD", "12 slices of 256x192, 8 coils", "library", partial(acquisitions, setting))

    def larger(make: Any, factor: int) -> Process:
        return conversion(setting, make((256, 256, 30 * factor)), ".nii.gz", "-c", CONVERT)

    yield Growth("DICOM to .nii.gz", "256x256x30", partial(larger, partial(series, setting, SERIES[0][0])))
    yield Growth("NRRD to .nii.gz", "256x256x30", partial(larger, lambda shape: stored(setting, ".nrrd", shape, "i2")))

"""Files that claim or inflate to far more than they hold are refused, in a process whose memory is capped."""

import bz2
import gzip
import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import ismrmrd
import numpy as np
import pytest
import tifffile
from pydicom import encaps, uid

from biolanes import imaging
from tests.imaging.formats.dicom_files import encode, series

CHILD = """
import json, resource, sys
import h5py, imagecodecs, nibabel, nrrd, pydicom, tifffile
from biolanes import InputError, imaging

mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (900 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        if path.endswith((".txt", ".toml")):
            imaging.reconstruct_ct([[1.0]], **{"angles" if path.endswith(".txt") else "geometry": path})
        else:
            (imaging.reconstruct if "raw" in path.rpartition("/")[2] else imaging.read)(path)
        print(json.dumps("accepted"))
    except (InputError, MemoryError) as error:
        print(json.dumps(f"{type(error).__name__}: {error}"))
"""
MEGABYTE = bytes(1 << 20)
ZEROS = gzip.compress(MEGABYTE) * 4096  # 4 GB
NRRD = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: {0} {0} {0}\nspacings: 1 1 1\nencoding: {1}\n{2}\n"


def nifti(path, side=2, offset=352):
    imaging.write(np.zeros((2, 2, 2), np.uint8), path.with_name("plain.nii"))
    header = bytearray(path.with_name("plain.nii").read_bytes()[:352])
    header[42:48] = struct.pack("3h", *[side] * 3)
    header[108:112] = struct.pack("f", offset)
    return gzip.compress(header) + ZEROS


def nrrd(side, encoding, more="", voxels=b""):
    return NRRD.format(side, encoding, more).encode() + voxels


def dicom(syntax=uid.ExplicitVRLittleEndian, damage=None, **claims):
    (one,) = series([0])
    encode(one, one.pixel_array, syntax).update(claims)
    if damage:
        (frame,) = encaps.generate_frames(one.PixelData, number_of_frames=1)
        marker, skip, replacement = damage
        at = frame.index(marker) + skip
        one.PixelData = encaps.encapsulate([frame[:at] + replacement + frame[at + len(replacement) :]])
    one.save_as(stream := io.BytesIO(), enforce_file_format=True)
    return stream.getvalue()


def deflated_dicom():
    start = dicom(uid.DeflatedExplicitVRLittleEndian)
    packer = zlib.compressobj(wbits=-15)
    piece = packer.compress(MEGABYTE) + packer.flush(zlib.Z_FULL_FLUSH)
    return start[: 144 + int.from_bytes(start[140:144], "little")] + piece * 4096


def nested_dicom():
    start = dicom()
    opening = struct.pack("<HH2sHIHHI", 9, 16, b"SQ", 0, 2**32 - 1, 0xFFFE, 0xE000, 2**32 - 1)
    return start[: 144 + int.from_bytes(start[140:144], "little")] + opening * 100_000


def npy(shape):
    np.lib.format.write_array_header_1_0(
        stream := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


def npz(path, claimed_bytes=None):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("counts.npy", npy((1000,) * 3))
        archive.filelist[0].file_size = claimed_bytes or archive.filelist[0].file_size


def hdf5(path, name, shape, dtype="f4", xml="<header/>"):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, shape, dtype, chunks=True)
        if name == "dataset/data":
            file["dataset/xml"] = [xml]


def tiff(path):
    tifffile.imwrite(path, np.zeros((4, 4), np.uint16), compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[name].overwrite(60_000)
    path.with_suffix(".toml").touch()


def bart(path):
    path.with_suffix(".hdr").write_text("# Dimensions\n1024 1024 1024\n")
    with path.open("wb") as file:
        file.truncate(8 << 30)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
LINES = ismrmrd.hdf5.acquisition_dtype
HUGE = b"\xff\xf0" * 2
FILES = {
    "large.nii.gz": (lambda path: nifti(path, 1500), "too large for memory"),
    "huge.nii.gz": (lambda path: nifti(path, 30_000), "limit of 4,294,967,296 voxels"),
    "gap.nii.gz": (lambda path: nifti(path, offset=2**39), "before the voxels"),
    "large.nrrd": (lambda _: nrrd(1500, "bzip2", voxels=bz2.compress(MEGABYTE) * 4000), "too large for memory"),
    "huge.nrrd": (lambda _: nrrd(10**12, "text", voxels=b"1 2"), "too large for memory"),
    "gap.nrrd": (lambda _: nrrd(2, "gzip", f"byte skip: {2**40}\n", ZEROS), "before the voxels"),
    "tail.nrrd": (lambda _: nrrd(2, "gzip", "byte skip: -1\n", ZEROS), "before its voxels"),
    "lines.nrrd.gz": (lambda _: gzip.compress(nrrd(2, "raw", f"line skip: {2**40}\n")) + ZEROS, "fewer lines"),
    "text.nrrd.gz": (lambda _: gzip.compress(nrrd(2, "text")) + gzip.compress(b"0 " * 2**20) * 2048, "more than the 8"),
    "line.nrrd.gz": (lambda _: gzip.compress(b"NRRD0004\n#") + ZEROS, "header is longer"),
    "comments.nrrd.gz": (lambda _: gzip.compress(b"NRRD0004") + gzip.compress(b"\n#" * 2**20) * 99, "header is longer"),
    "device.nhdr": (lambda _: nrrd(2, "text", "data file: /dev/zero\n"), "no such file"),
    "rows.dcm": (lambda _: dicom(Rows=60_000, Columns=60_000), "too large for memory"),
    "frames.dcm": (lambda _: dicom(NumberOfFrames=2_000_000), "header claims"),
    "jpeg.dcm": (lambda _: dicom(uid.JPEGLosslessSV1, (b"\xff\xc3", 5, b"\xf0\x00" * 2)), "corrupt"),
    "jpeg-ls.dcm": (lambda _: dicom(uid.JPEGLSLossless, (b"\xff\xf7", 5, HUGE)), "corrupt"),
    "jpeg-2000.dcm": (lambda _: dicom(uid.JPEG2000Lossless, (b"\xff\x51", 6, b"\0\0\xff\xf0" * 2)), "another size"),
    "deflated.dcm": (lambda _: deflated_dicom(), "inflates to more"),
    "nested.dcm": (lambda _: nested_dicom(), "nested too deeply"),
    "raw.npy": (lambda _: npy((10**5,) * 3), "truncated"),
    "raw-claim.npz": (npz, "truncated"),
    "raw-bomb.npz": (lambda path: npz(path, 4 * 10**9), "too large for memory"),
    "raw-ct.h5": (lambda path: hdf5(path, "exchange/data", (1000,) * 3), "too large for memory"),
    "raw-mri.h5": (lambda path: hdf5(path, "kspace", (1000,) * 3, "c8"), "too large for memory"),
    "raw-lines.h5": (lambda path: hdf5(path, "dataset/data", (10**8,), LINES), "too large for memory"),
    "raw-xml.h5": (
        lambda path: hdf5(path, "dataset/data", (1,), LINES, f'<!DOCTYPE a [<!ENTITY e0 "a">{LAUGHS}]><a>&e12;</a>'),
        "amplification",
    ),
    "raw-pages.tif": (tiff, "too large for memory"),
    "raw.cfl": (bart, "too large for memory"),
    "angles.txt": (lambda _: ZEROS, "limit of 16,777,216 bytes"),
    "nested.toml": (lambda _: b"angles = " + b"[" * 100_000, "recursion"),
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the cap is set from /proc")
    folder = tmp_path_factory.mktemp("limits")
    for name, (make, _) in FILES.items():
        if content := make(folder / name):
            (folder / name).write_bytes(content)
    done = subprocess.run([sys.executable, "-c", CHILD, *(folder / name for name in FILES)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return dict(zip(FILES, map(json.loads, done.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("name", FILES)
def test_it_is_refused_by_name_with_its_cause(answers, name):
    assert answers[name].startswith("InputError") and name in answers[name] and FILES[name][1] in answers[name]

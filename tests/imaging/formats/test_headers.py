"""NIfTI, MGH and Analyze files whose bytes are laid out here, from the formats' definitions."""

import gzip
import struct

import numpy as np
import pytest
from scipy.io import savemat

from biolanes import InputError, InputWarning, imaging
from biolanes.files import kinds

DATA = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)
CORONAL = (-1, 0, 0, 0, 0, -1, 0, 1, 0)  # the axes run to the left, down and to the front


def header_348(order="<", steps=(2, 3, 4), **fields):
    """The part that Analyze and NIfTI-1 share, and further `name=(offset, format, *values)`."""
    block = bytearray(348)
    common = [(0, "i", 348), (40, "8h", 3, *DATA.shape, 1, 1, 1, 1), (70, "2h", 4, 16), (80, "3f", *steps)]
    for offset, form, *values in [*common, *fields.values()]:
        struct.pack_into(order + form, block, offset, *values)
    return bytes(block)


def nifti(order="<", **fields):
    header = header_348(order, offset=(108, "f", 352), magic=(344, "4s", b"n+1"), **fields)
    return header + bytes(4) + DATA.astype(f"{order}i2").tobytes("F")


def mgh(frames=1, has_geometry=True):
    header = struct.pack(">7ih15f", 1, *DATA.shape, frames, 4, 0, has_geometry, 2, 3, 4, *CORONAL, 10, 20, 30)
    voxels = b"".join((DATA + frame).astype(">i2").tobytes("F") for frame in range(frames))
    return header.ljust(284, b"\0") + voxels + bytes(20)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("rounding", [1, 1.00001])
def test_a_qform_with_a_half_turn_a_flip_and_a_slope(tmp_path, order, rounding):
    geometry = {"flip": (76, "f", -1), "code": (252, "h", 1), "quaternion": (256, "6f", 0, rounding, 0, 7, 8, 9)}
    (path := tmp_path / "a.nii").write_bytes(nifti(order, scaling=(112, "2f", 0.5, -3), **geometry))
    volume = imaging.read(path)
    np.testing.assert_array_equal(volume.data, (DATA * 0.5 - 3).astype(np.float32), strict=True)
    np.testing.assert_allclose(volume.affine[:3], [[-2, 0, 0, 7], [0, 3, 0, 8], [0, 0, 4, 9]], atol=1e-6)


def test_nifti_with_a_voxel_size_of_zero_is_not_measured(tmp_path):
    (path := tmp_path / "a.nii").write_bytes(nifti(steps=(2, 2, 0)))
    with pytest.raises(InputError, match=r"a\.nii: has no pixel spacing"):
        imaging.read(path).measurable()


@pytest.mark.parametrize(("name", "pack"), [("a.mgh", bytes), ("a.mgz", gzip.compress)])
def test_mgh_is_placed_by_its_centre(tmp_path, name, pack):
    (path := tmp_path / name).write_bytes(pack(mgh()))
    volume = imaging.read(path)
    np.testing.assert_array_equal(volume.data, DATA, strict=True)
    np.testing.assert_allclose(volume.affine[:3], [[-2, 0, 0, 14], [0, 0, 4, 8], [0, -3, 0, 37.5]])
    assert volume.has_spacing and kinds.kind_of(str(path)) == kinds.IMAGE


def test_mgh_with_frames_or_without_geometry(tmp_path):
    (path := tmp_path / "a.mgh").write_bytes(mgh(frames=3, has_geometry=False))
    with pytest.raises(InputError, match="is 4D"):
        imaging.read(path)
    volume = imaging.read(path, frame=2)
    assert (volume.data == DATA + 2).all() and not volume.has_spacing


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (mgh()[:100], "truncated"),
        (mgh()[:400], "truncated"),
        (gzip.compress(mgh())[:-8] + bytes(8), "corrupt"),
        (mgh()[:4] + struct.pack(">3i", *[30_000] * 3) + mgh()[16:], "header claims"),
        (mgh()[:23] + b"\x63" + mgh()[24:], "corrupt"),
    ],
    ids=["header", "voxels", "checksum", "size", "type"],
)
def test_a_damaged_mgh_is_refused(tmp_path, content, cause):
    (tmp_path / "a.mgz").write_bytes(content)
    with pytest.raises(InputError, match=f"a.mgz: .*{cause}"):
        imaging.read(tmp_path / "a.mgz")


@pytest.mark.parametrize("order", "<>")
def test_analyze_is_read_as_spm_reads_it(tmp_path, order):
    (tmp_path / "a.hdr").write_bytes(header_348(order, scale=(112, "f", 2), origin=(253, "3h", 2, 3, 4)))
    (tmp_path / "a.img").write_bytes(DATA.astype(f"{order}i2").tobytes("F"))
    with pytest.warns(InputWarning, match="left from right"):
        volume = imaging.read(tmp_path / "a.img")
    np.testing.assert_array_equal(volume.data, 2 * DATA)
    np.testing.assert_allclose(volume.affine[:3], [[-2, 0, 0, 2], [0, 3, 0, -6], [0, 0, 4, -12]])
    assert kinds.kind_of(str(tmp_path / "a.hdr")) == kinds.IMAGE
    savemat(tmp_path / "a.mat", {"mat": np.diag([2.0, 3, 4, 1])})  # SPM counts voxels from 1
    np.testing.assert_allclose(imaging.read(tmp_path / "a.hdr").affine[:3], [[2, 0, 0, 2], [0, 3, 0, 3], [0, 0, 4, 4]])

"""The ways in which one DICOM image can be stored. pydicom and GDCM write them."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import encaps, uid

from biolanes import InputError, imaging
from tests.imaging.formats.dicom_files import dataset, encode, save, series

NATIVE = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
LOSSLESS = [uid.RLELossless, uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]


def image(dtype, bits=None, shape=(3, 19, 33)):
    span = 2 ** (bits or 8 * np.dtype(dtype).itemsize)
    smooth = np.indices(shape).sum(axis=0) / sum(shape)
    noisy = np.clip(smooth + np.random.default_rng(0).normal(0, 0.002, shape), 0, 0.999)
    return (noisy * span - span // 2 * (np.dtype(dtype).kind == "i")).astype(dtype)


def unscaled():
    (one,) = series([0])
    one.RescaleIntercept = 0
    return one


def read_back(tmp_path, one):
    return imaging.read(save([one], tmp_path)).data.T


@pytest.mark.parametrize("syntax", NATIVE + LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 12), ("i2", 12), ("i2", 16), ("u2", 16)])
def test_lossless_frames_come_back(tmp_path, syntax, dtype, bits):
    found = read_back(tmp_path, encode(unscaled(), pixels := image(dtype, bits), syntax, bits))
    np.testing.assert_array_equal(found, pixels, strict=True)


@pytest.mark.parametrize(
    ("syntax", "dtype", "bits"), [(uid.JPEGBaseline8Bit, "u1", 8), (uid.JPEGExtended12Bit, "u2", 12)]
)
def test_lossy_jpeg_is_close(tmp_path, syntax, dtype, bits):
    found = read_back(tmp_path, encode(unscaled(), pixels := image(dtype, bits), syntax, bits))
    np.testing.assert_allclose(found, pixels.astype(float), atol=2)


@pytest.mark.parametrize(("compressor", "syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)])
def test_what_gdcm_compresses_is_read(tmp_path, compressor, syntax):
    pixels = image("i2")[0]
    sitk.WriteImage(sitk.GetImageFromArray(pixels), tmp_path / "a.dcm", True, compressor=compressor)
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID == syntax
    np.testing.assert_array_equal(imaging.read(tmp_path / "a.dcm").data.T, pixels)


def test_high_throughput_jpeg_2000_in_several_fragments_for_each_frame(tmp_path):
    one = encode(unscaled(), pixels := image("i2"), uid.HTJ2KLossless)
    frames = [imagecodecs.htj2k_encode(frame, reversible=True) for frame in pixels]
    one.PixelData = encaps.encapsulate(frames, fragments_per_frame=3, has_bot=False)
    np.testing.assert_array_equal(read_back(tmp_path, one), pixels)


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_big_endian_words(tmp_path, dtype):
    one = encode(unscaled(), pixels := image(dtype), uid.ExplicitVRBigEndian)
    one.PixelData = np.frombuffer(one.PixelData, "u2").byteswap().tobytes()
    one["PixelData"].VR = "OW"
    pydicom.dcmwrite(tmp_path / "a.dcm", one, implicit_vr=False, little_endian=False, enforce_file_format=True)
    np.testing.assert_array_equal(imaging.read(tmp_path / "a.dcm").data.T, pixels)


def test_unused_bits_are_dropped(tmp_path):
    one = encode(unscaled(), (pixels := image("i2", 12)) & 0xFFF | 0x5000, NATIVE[0])
    one.BitsStored = 12
    np.testing.assert_array_equal(read_back(tmp_path, one), pixels)


def test_floats_and_look_up_tables(tmp_path):
    one = encode(unscaled(), pixels := image("i2", 8), NATIVE[0])
    table = np.arange(100, dtype=np.uint16) ** 2
    one.ModalityLUTSequence = [dataset(LUTDescriptor=[100, -50, 16], LUTData=table.tobytes())]
    np.testing.assert_array_equal(read_back(tmp_path / "table", one), table[pixels.clip(-50, 49) + 50])
    del one.PixelData, one.ModalityLUTSequence
    one.update({"FloatPixelData": (pixels / np.float32(4)).tobytes(), "BitsAllocated": 32})
    np.testing.assert_array_equal(read_back(tmp_path / "floats", one), pixels / 4)


@pytest.mark.parametrize("syntax", NATIVE[:2], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("undefined", [False, True])
def test_nested_elements_and_icons_are_not_taken_for_the_image(tmp_path, syntax, undefined):
    one = encode(unscaled(), pixels := image("u2"), syntax)
    icon = dataset(Rows=1, Columns=2, BitsAllocated=8, PixelData=b"ab", ReferencedImageSequence=[dataset(Rows=7)])
    one.IconImageSequence = [icon, dataset()]
    for element, item in ((one["IconImageSequence"], icon), (icon["ReferencedImageSequence"], icon[0x00081140][0])):
        element.is_undefined_length = item.is_undefined_length_sequence_item = undefined
    np.testing.assert_array_equal(read_back(tmp_path, one), pixels)


def test_decimal_commas_and_character_sets(tmp_path):
    first, second = series([0]) + series([0], number=2)
    first.update({"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "Schädel"})
    second.update({"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "SeriesDescription": "頭部"})
    for path in save([first, second], tmp_path).iterdir():
        path.write_bytes(path.read_bytes().replace(b"1.1\\0.8", b"1,1\\0,8"))
    with pytest.raises(InputError, match=r"(?=.*Schädel)(?=.*頭部)"):
        imaging.read(tmp_path)
    assert imaging.read(tmp_path, series=1).spacing == pytest.approx((0.8, 1.1))


@pytest.mark.filterwarnings("ignore::biolanes.InputWarning")
@pytest.mark.parametrize("syntax", NATIVE + LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, syntax, trials=120):
    (path,) = save([encode(unscaled(), image("i2", shape=(2, 9, 8)), syntax)], tmp_path).iterdir()
    whole = path.read_bytes()
    random = np.random.default_rng(0)
    refused = 0
    for trial in range(trials):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(128, len(whole), size=3)] = random.integers(256, size=3)
        path.write_bytes(damaged.tobytes() if trial % 4 else whole[: random.integers(len(whole) - 20)])
        try:
            imaging.read(path)
            assert trial % 4
        except InputError as error:
            refused += 1
            assert str(path) in str(error)
    assert refused > trials / 4

import h5py
import ismrmrd
import numpy as np
import pytest

from biolanes import InputError, imaging
from biolanes.imaging.formats import kspace
from biolanes.imaging.raw import raw_kind
from tests.imaging import phantoms

IMAGE = np.pad(phantoms.head_image((24, 30)), ((12, 12), (0, 0)))  # the readout is oversampled
LINES = phantoms.pattern((30,), 1.5, centre=12)
FULL = phantoms.kspace(IMAGE, 4)
DATA = FULL * LINES


def load(path, frame=None):
    return kspace.load(path, None, None, frame, None)


def header(depth=1, centre=15, trajectory="cartesian", more=""):
    def space(name, width):
        sizes = {"matrixSize": (width, 30, depth), "fieldOfView_mm": (2 * width, 90, 5 * depth)}
        inner = "".join(f"<{tag}><x>{x}</x><y>{y}</y><z>{z}</z></{tag}>" for tag, (x, y, z) in sizes.items())
        return f"<{name}>{inner}</{name}>"

    limits = (
        f"<encodingLimits><kspace_encoding_step_1><center>{centre}</center></kspace_encoding_step_1></encodingLimits>"
    )
    return (
        '<?xml version="1.0" encoding="utf-8"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
        f"{space('encodedSpace', 48)}{space('reconSpace', 24)}{limits}<trajectory>{trajectory}</trajectory>{more}"
        "</encoding></ismrmrdHeader>"
    )


def line(samples, y, *flags, position=(0, 0, 0), **counters):
    acquisition = ismrmrd.Acquisition.from_array(np.ascontiguousarray(samples, np.complex64))
    acquisition.center_sample = samples.shape[1] - 24
    acquisition.position[:] = position
    acquisition.read_dir[:] = (0, 1, 0)
    acquisition.phase_dir[:] = (-1, 0, 0)
    acquisition.slice_dir[:] = (0, 0, 1)
    for name, value in {"kspace_encode_step_1": y, **counters}.items():
        setattr(acquisition.idx, name, value)
    for flag in flags:
        acquisition.set_flag(flag)
    return acquisition


def lines(data=DATA, **options):
    return [line(data[..., y], y, **options) for y in np.flatnonzero(data.any(axis=(0, 1)))]


def write(path, acquisitions, **options):
    with ismrmrd.Dataset(str(path), "dataset") as dataset:
        dataset.write_xml_header(header(**options))
        for acquisition in acquisitions:
            dataset.append_acquisition(acquisition)
    return path


def test_ismrmrd_slices_lie_in_order_in_the_patient(tmp_path):
    others = [
        line(np.ones((4, 99)), 0, ismrmrd.ACQ_IS_NOISE_MEASUREMENT),
        line(np.ones((4, 48)), 15, ismrmrd.ACQ_IS_NAVIGATION_DATA),
    ]
    upper = lines(DATA, position=(1, 2, 9)) + lines(3 * DATA, position=(1, 2, 9), average=1)
    path = write(tmp_path / "scan.h5", others + upper + lines(slice=1, position=(1, 2, 3)))
    np.testing.assert_allclose(load(path).data, [DATA, 2 * DATA], atol=1e-6)
    volume = imaging.reconstruct(path)
    assert phantoms.relative_error(volume, IMAGE[12:36, :, None] * [1, 2]) < 0.05
    np.testing.assert_allclose(volume.affine @ [12, 15, 1, 1], [-1, -2, 9, 1])
    np.testing.assert_allclose(volume.affine[:3, :3], [[0, 3, 0], [-2, 0, 0], [0, 0, 6]])


def test_ismrmrd_partial_echoes_and_lines_keep_the_centre(tmp_path):
    path = write(tmp_path / "scan.h5", [line(FULL[:, 10:, y], y - 4) for y in range(4, 30)], centre=11)
    np.testing.assert_array_equal(load(path).data[0], np.pad(FULL[:, 10:, 4:], ((0, 0), (10, 0), (4, 0))))


def test_ismrmrd_volumes_and_frames(tmp_path):
    acquisitions = [
        each
        for z in range(2)
        for echo in range(2)
        for each in lines(DATA * (z + 1 + 2 * echo), kspace_encode_step_2=z, contrast=echo)
    ]
    path = write(tmp_path / "scan.h5", acquisitions, depth=2)
    np.testing.assert_allclose(load(path, frame=1).data[0], DATA[..., None] * [3, 4], rtol=1e-6)
    with pytest.raises(InputError, match="holds 2 echoes"):
        load(path)


def test_a_separate_calibration_scan_gives_only_the_maps(tmp_path):
    reference = [line(5j * FULL[..., y], y, ismrmrd.ACQ_IS_PARALLEL_CALIBRATION) for y in range(6, 24)]
    mode = "<parallelImaging><calibrationMode>separate</calibrationMode></parallelImaging>"
    path = write(tmp_path / "scan.h5", reference + lines(FULL * (np.arange(30) % 2)), more=mode)
    assert phantoms.relative_error(imaging.reconstruct(path), IMAGE[12:36]) < 0.08


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (3, {"trajectory": "radial"}, "have no positions"),
        (30, {}, "acquisition 0 lies outside"),
        (3, {"more": "<"}, "corrupt"),
    ],
)
def test_bad_ismrmrd_is_refused(tmp_path, y, options, cause):
    with pytest.raises(InputError, match=f"scan.h5: .*{cause}"):
        load(write(tmp_path / "scan.h5", [line(FULL[..., 3], y)], **options))


@pytest.mark.parametrize("with_header", [False, True])
@pytest.mark.parametrize("coils", [slice(None), 0])
def test_fastmri(tmp_path, coils, with_header):
    with h5py.File(path := tmp_path / "file.h5", "w") as file:
        file["kspace"] = np.stack([DATA[coils]] * 3)
        file["reconstruction_rss"] = np.ones((3, 24, 30))
        if with_header:
            file["ismrmrd_header"] = header()
    scan = load(path)
    np.testing.assert_array_equal(scan.data[2], DATA[coils].reshape(-1, 48, 30))
    assert (scan.shape, scan.affine[1, 1], raw_kind(path)) == (
        ((24, 30), 3, "mri") if with_header else ((48, 30), 1, "mri")
    )


@pytest.mark.parametrize("sizes", ["48 30 1 4", "1 48 30 4 1 1 1 1 1 1 1 1 1 1 1 1 "])
@pytest.mark.parametrize("name", ["k", "k.cfl", "k.hdr"])
def test_bart(tmp_path, name, sizes):
    (tmp_path / "k.hdr").write_text(f"# Dimensions\r\n{sizes}\r\n# Command\r\nfft 7 a b\r\n")
    DATA.transpose(0, 2, 1).tofile(tmp_path / "k.cfl")
    np.testing.assert_array_equal(load(tmp_path / name).data[0], DATA)
    assert raw_kind(tmp_path / name) == "mri"


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [("48 30 1 5", "header claims 48 x 30 x 5"), ("48 30 1 2 1 2", "2 frames"), ("48 -30", "no line of dimensions")],
)
def test_a_bad_bart_pair_is_refused(tmp_path, sizes, cause):
    (tmp_path / "k.hdr").write_text(sizes)
    DATA.tofile(tmp_path / "k.cfl")
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "k.cfl")


@pytest.mark.parametrize("name", ["Zoë k", "Zoë k.CFL", "Zoë k.HDR"])
def test_a_bart_pair_as_windows_leaves_it(tmp_path, name):
    (tmp_path / "Zoë k.HDR").write_text("Knee\r\n\r\n# DIMENSIONS\r\n48\t30 1 4", "utf-8-sig")
    DATA.transpose(0, 2, 1).tofile(tmp_path / "Zoë k.CFL")
    np.testing.assert_array_equal(load(tmp_path / name).data[0], DATA)


def test_ismrmrd_reversed_lines_lose_their_discarded_ends(tmp_path):
    acquisitions = [line(FULL[:, ::-1, y], y, ismrmrd.ACQ_IS_REVERSE) for y in range(30)]
    for acquisition in acquisitions:
        acquisition.discard_pre = 3
        acquisition.discard_post = 1
    found = load(write(tmp_path / "scan.h5", acquisitions)).data[0]
    np.testing.assert_array_equal(found, np.pad(FULL[:, 1:-3], ((0, 0), (1, 3), (0, 0))))


def test_numpy_files(tmp_path):
    np.save(tmp_path / "k.npy", np.asfortranarray(DATA).astype(">c16"))
    np.savez(tmp_path / "k.npz", KSpace=DATA, mask=np.ones((48, 30)))
    for name in ("k.npy", "k.npz"):
        np.testing.assert_array_equal(load(tmp_path / name).data[0], DATA)
        assert raw_kind(tmp_path / name) == "mri"

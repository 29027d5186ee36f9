import ismrmrd
import numpy as np
import pytest

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging.mri import gridding
from tests.imaging import phantoms

IMAGE = phantoms.head_image((48, 48))
SPOKES = phantoms.spokes(28, 48)
SAMPLES = phantoms.samples_at(SPOKES, IMAGE * phantoms.smooth_phase(IMAGE.shape), 4, 0.003)


@pytest.fixture(scope="module")
def expected():
    return imaging.reconstruct_mri(SAMPLES, trajectory=SPOKES)


def write_cfl(stem, array):
    """The array's axes are BART's in reverse."""
    stem.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape[::-1]))}\n")
    array.astype(np.complex64).tofile(stem.with_suffix(".cfl"))
    return str(stem)


def write_ismrmrd(path, lines, depth=1):
    sizes = {"matrixSize": (48, 48, depth), "fieldOfView_mm": (96, 96, 5 * depth)}
    space = "".join(f"<{tag}><x>{x}</x><y>{y}</y><z>{z}</z></{tag}>" for tag, (x, y, z) in sizes.items())
    encoding = f"<reconSpace>{space}</reconSpace><trajectory>radial</trajectory>"
    with ismrmrd.Dataset(str(path), "dataset") as dataset:
        dataset.write_xml_header(f"<ismrmrdHeader><encoding>{encoding}</encoding></ismrmrdHeader>")
        for samples, positions, counters in lines:
            line = ismrmrd.Acquisition.from_array(samples.copy(), positions.astype(np.float32))
            for name, value in counters.items():
                setattr(line.idx, name, value)
            dataset.append_acquisition(line)
    return path


@pytest.mark.parametrize("shape", [(12, 9), (6, 7, 8)])
def test_the_transform_and_its_normal_operator_equal_the_plain_sums(shape):
    random = np.random.default_rng(0)
    positions = (random.uniform(-0.5, 0.5, (200, len(shape))) * shape).astype(np.float32)
    image = random.standard_normal(shape).astype(np.complex64)
    weights = random.random(200, np.float32)
    nufft = gridding.Nufft(positions, shape)
    (exact,) = phantoms.samples_at(positions, image)
    assert phantoms.relative_error(nufft.to_samples(image), exact) < 1e-3
    normal = gridding.toeplitz(gridding.point_spread(positions, weights, shape))
    assert phantoms.relative_error(normal.apply_padded(image), nufft.to_image(weights * exact)) < 1e-3


def test_radial_spokes_give_the_image_on_its_own_scale(expected):
    assert phantoms.psnr(expected.data, IMAGE) > 30 and expected.history.convergence.converged
    assert not expected.has_spacing


@pytest.mark.parametrize(("method", "least"), [("wavelet", 25), ("iht", 20), ("cosamp", 20)])
def test_every_solver_takes_them_with_given_maps(method, least):
    maps = phantoms.coil_maps(IMAGE.shape, 4)
    assert (
        phantoms.psnr(imaging.reconstruct_mri(SAMPLES, trajectory=SPOKES, maps=maps, method=method).data, IMAGE) > least
    )


def test_spirals_of_one_coil():
    turn = np.sqrt(np.linspace(0, 1, 500)) * np.ones((6, 1))
    course = 24 * turn * np.exp(2j * np.pi * (3.5 * turn + np.arange(6)[:, None] / 6))
    positions = np.stack([course.real, course.imag])
    (samples,) = phantoms.samples_at(np.moveaxis(positions, 0, -1), IMAGE)
    assert phantoms.psnr(imaging.reconstruct_mri(samples, trajectory=positions / 48, size=48).data, IMAGE) > 30
    with pytest.raises(InputError, match="give the image's --size"):
        imaging.reconstruct_mri(samples, trajectory=positions / 48)


def test_spokes_in_three_dimensions():
    image, positions = phantoms.head_image((20, 20, 20)), phantoms.spokes(300, 20, axes=3)
    found = imaging.reconstruct_mri(phantoms.samples_at(positions, image, 3), trajectory=positions)
    assert phantoms.psnr(found.data, image) > 30


def test_barts_files_need_their_trajectory(tmp_path, capsys, expected):
    raw = write_cfl(tmp_path / "k", SAMPLES[..., None])
    trajectory = write_cfl(tmp_path / "t", np.pad(SPOKES, [(0, 0), (0, 0), (0, 1)]))
    command = ["reconstruct", "mri", raw, "-o", str(tmp_path / "out.nii"), "--voxel-size", "2"]
    assert cli.run(command) == 1 and "looks radial or spiral" in capsys.readouterr().err
    assert cli.run([*command, "-t", trajectory]) == 0
    np.testing.assert_allclose(imaging.read(tmp_path / "out.nii").data, expected.data, atol=1e-4)
    with pytest.raises(InputError, match="looks radial"):
        imaging.reconstruct_mri(SAMPLES[0])
    with pytest.warns(InputWarning, match="looks radial"):
        imaging.reconstruct_mri(SAMPLES[0], order="x,y", iterations=1)


def test_an_npz_may_hold_the_trajectory_and_the_voxel_size(tmp_path, expected):
    np.savez(tmp_path / "scan", kspace=SAMPLES, trajectory=SPOKES, voxel_size=3)
    found = imaging.reconstruct(tmp_path / "scan.npz")
    np.testing.assert_array_equal(found.data, expected.data)
    assert found.measurable().spacing == (3, 3)


@pytest.mark.parametrize("unit", [1, 1 / 48, np.pi / 24])
def test_ismrmrd_slices_in_any_unit(tmp_path, unit, expected):
    lines = [(SAMPLES[:, n] * (k + 1), SPOKES[n] * unit, {"slice": k}) for n in range(28) for k in range(2)]
    found = imaging.reconstruct_mri(write_ismrmrd(tmp_path / "scan.h5", lines))
    assert phantoms.relative_error(found.data, expected.data[..., None] * [1, 2]) < 2e-3
    assert found.measurable().spacing == (2, 2, 5)


def test_a_stack_of_stars(tmp_path):
    image = IMAGE[..., None] * [1, 1, 0.5, 0.2]
    lines = [
        (samples, spoke, {"kspace_encode_step_2": z})
        for z in range(4)
        for spoke in SPOKES
        for samples in [phantoms.samples_at(np.c_[spoke, np.full(96, z - 2)], image)]
    ]
    assert phantoms.psnr(imaging.reconstruct_mri(write_ismrmrd(tmp_path / "scan.h5", lines, 4)).data, image) > 28


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trajectory": SPOKES[1:]}, "for a trajectory of 27 x 96"),
        ({"trajectory": SPOKES * np.nan}, "finite"),
        ({"trajectory": SPOKES, "size": 10.5}, "whole numbers"),
        ({"trajectory": SPOKES * 1e6}, "whole numbers"),
        ({"trajectory": SPOKES[..., 0]}, "2 or 3 coordinates"),
    ],
)
def test_a_trajectory_that_does_not_fit_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        imaging.reconstruct_mri(SAMPLES, **options)

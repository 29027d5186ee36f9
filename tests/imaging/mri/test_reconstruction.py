import numpy as np
import pytest
import pywt
import threadpoolctl

from biolanes import InputError, InputWarning, flow, imaging, lanes
from biolanes.imaging.mri import espirit, sampling
from biolanes.imaging.mri.convolution import Convolution
from biolanes.imaging.mri.encoding import Cartesian
from biolanes.imaging.mri.wavelets import Wavelets
from tests.imaging import phantoms
from tests.imaging.phantoms import psnr, relative_error

pytestmark = pytest.mark.filterwarnings("error")


def scan(shape=(72, 61), coils=1, axes=2, acceleration=4, noise=0.005):
    image = phantoms.head_image(shape)
    sampled = phantoms.pattern(shape[-axes:], acceleration, centre=10)
    return phantoms.kspace(image * phantoms.smooth_phase(shape), coils, sampled, noise), image


def maps_of(kspace):
    with threadpoolctl.threadpool_limits(1):  # as in a step; on a busy machine, BLAS's threads take a minute
        return espirit.sensitivities(espirit.calibration_data(kspace, ""), kspace.shape[1:], "")


def zero_filled(kspace):
    return np.linalg.norm(sampling.to_image(kspace, range(1, kspace.ndim)), axis=0)


@pytest.mark.parametrize("shape", [(9, 12), (70, 45, 33)])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_encoding_is_the_centred_unitary_transform(shape, axes):
    random, spatial = np.random.default_rng(0), range(1, len(shape) + 1)
    sampled, maps = random.random(shape[-axes:]) < 0.5, phantoms.coil_maps(shape, 3).astype(np.complex64)
    image = (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(np.complex64)
    kspace = phantoms.kspace(image, 3, sampled)
    expected = (maps.conj() * sampling.to_image(kspace, spatial)).sum(axis=0)
    encoding = Cartesian(kspace, maps)
    assert relative_error(encoding.adjoint, expected) < 1e-5
    assert relative_error(encoding.normal(image), expected) < 1e-5


def assert_convolves(shape, uniform=()):
    random = np.random.default_rng(0)
    image = random.normal(size=(2, *shape, 2)).astype("f4").view("c8")[..., 0]
    pattern = random.random([1 if axis in uniform else size for axis, size in enumerate(shape)]) < 0.7
    expected = np.fft.ifftn(np.fft.fftn(image, axes=(axes := range(1, image.ndim))) * pattern, axes=axes)
    with flow.Runtime(1):
        np.testing.assert_allclose(Convolution(pattern).apply(image.copy()), expected, atol=1e-5)


@pytest.mark.parametrize("uniform", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("shape", [(2, 3), (64, 128), (181, 217), (230, 18), (15, 49, 17), (37, 50, 41)], ids=str)
def test_the_convolution_is_that_of_numpys_transform(shape, uniform):
    assert_convolves(shape, uniform)


@pytest.mark.parametrize("moments", [2, 4])
@pytest.mark.parametrize("shape", [(3, 5), (6, 7), (37, 64), (40, 33, 5), (17, 16, 30)])
def test_the_wavelets_are_orthogonal(shape, moments):
    random, wavelets = np.random.default_rng(0), Wavelets(shape, moments)
    image, shift = random.normal(size=(*shape, 2)).astype("f4").view("c8")[..., 0], random.integers(16, size=len(shape))
    coefficients = wavelets.analyse(image, shift)
    assert np.linalg.norm(coefficients) == pytest.approx(np.linalg.norm(image), rel=1e-5)
    assert relative_error(wavelets.synthesise(coefficients, shift), image) < 1e-5


@pytest.mark.parametrize("moments", [2, 4])
def test_the_wavelets_are_those_of_pywavelets(target, moments):
    image = np.random.default_rng(0).normal(size=(32, 48, 2)).astype("f4").view("c8")[..., 0]
    found, levels = Wavelets(image.shape, moments).analyse(image), pywt.dwt_max_level(32, f"db{moments}")
    expected = pywt.coeffs_to_array(pywt.wavedecn(image, f"db{moments}", "periodization", levels))[0]
    np.testing.assert_allclose(*(np.sort(np.abs(each), axis=None) for each in (found, expected)), atol=1e-5)


def test_a_warp_filters_as_the_host_does(warp):
    image, wavelets = np.random.default_rng(0).normal(size=(16, 18)).astype("c8"), Wavelets((16, 18))
    with flow.Runtime(1):
        found = wavelets.analyse(image)
        with lanes.use(lanes.host_target()):
            np.testing.assert_array_equal(found, wavelets.analyse(image))


@pytest.mark.parametrize("shape", [(90, 75), (33, 40, 36)])
def test_espirit_finds_the_true_maps(shape):
    image = phantoms.head_image(shape)
    kspace = phantoms.kspace(image, 6, phantoms.pattern(shape[-2:], 3, centre=20), 0.003)
    maps = maps_of(kspace)
    agreement = np.abs((maps.conj() * phantoms.coil_maps(shape, 6)).sum(axis=0))
    assert agreement[image > 0].min() > 0.995


@pytest.mark.parametrize(("method", "gain"), [("tv", 9), ("wavelet", 4), ("iht", 0.3), ("cosamp", 0.3)])
@pytest.mark.parametrize("coils", [1, 4])
def test_each_method_beats_zero_filling(method, gain, coils):
    kspace, image = scan(coils=coils)
    found = imaging.reconstruct_mri(kspace, method=method)
    assert psnr(found.data, image) > psnr(zero_filled(kspace), image) + gain
    assert (found.data.dtype, found.modality, found.history.coils) == (np.float32, "MR", coils)


@pytest.mark.parametrize(("coils", "axes"), [(1, 2), (1, 3), (4, 2), (16, 1)])
def test_volumes_are_reconstructed(coils, axes):
    kspace, image = scan((30, 35, 40), coils, axes, 3)
    found = imaging.reconstruct_mri(kspace.squeeze())
    assert psnr(found.data, image) > psnr(zero_filled(kspace), image) + 5
    assert found.history.convergence.converged


def test_the_image_keeps_its_scale_and_phase():
    image = 1e-7 * phantoms.head_image((41, 50)) * phantoms.smooth_phase((41, 50))
    kspace = phantoms.kspace(image)[0]
    assert relative_error(imaging.reconstruct_mri(kspace, part="complex"), image) < 2e-3
    assert relative_error(imaging.reconstruct_mri(kspace, part="complex", strength=0), image) < 1e-5


def test_the_layout_and_the_threads_change_nothing():
    kspace, _ = scan(coils=4, axes=1, acceleration=3)
    expected = imaging.reconstruct_mri(kspace, threads=1).data
    np.testing.assert_array_equal(imaging.reconstruct_mri(kspace, threads=3).data, expected)
    last = np.moveaxis(kspace, 0, -1)
    for same in (last, last[None], last[:, :, None], kspace[None], kspace[..., None].view(np.float32)):
        assert relative_error(imaging.reconstruct_mri(same), expected) < 1e-4
    assert relative_error(imaging.reconstruct_mri(kspace.transpose(0, 2, 1)).data.T, expected) < 1e-3
    slices = imaging.reconstruct_mri(np.stack([kspace, 0 * kspace, 2 * kspace])).data
    assert relative_error(slices, expected[..., None] * [1, 0, 2]) < 1e-4


def test_given_maps_need_no_calibration_region():
    image = phantoms.head_image((48, 48))
    kspace = phantoms.kspace(image, 6, np.arange(48) % 2 == 0, 0.002)
    with pytest.raises(InputError, match=r"no calibration region.* 24 x 1"):
        imaging.reconstruct_mri(kspace)
    assert psnr(imaging.reconstruct_mri(kspace, maps=2 * phantoms.coil_maps((48, 48), 6)).data, image / 2) > 38


def test_slices_are_not_silently_taken_for_coils():
    images = phantoms.head_image((64, 64, 12))[..., 3:9].T * np.random.default_rng(0).uniform(0.5, 1, (6, 64, 64))
    kspace = np.concatenate([phantoms.kspace(image) for image in images])
    with pytest.warns(InputWarning, match="don't seem to see one image"):
        imaging.reconstruct_mri(kspace, iterations=1)
    assert relative_error(imaging.reconstruct_mri(kspace, order="slice,x,y", strength=0), np.dstack(images)) < 1e-5


def test_one_coil_without_a_centre_is_warned_of():
    kspace, _ = scan()
    kspace[:, 35:38, 29:32] = 0
    with pytest.warns(InputWarning, match="no calibration region"):
        imaging.reconstruct_mri(kspace)


def test_a_nan_counts_as_not_sampled():
    kspace, image = scan()
    kspace[0, 3, 4] = np.nan
    with pytest.warns(InputWarning, match="1 samples are NaN"):
        assert psnr(imaging.reconstruct_mri(kspace).data, image) > 33


def test_the_real_brain_predicts_samples_that_it_was_not_given(shared):
    kspace = np.load(shared / "imaging/raw_mri/brain_8coil_r8.npz")["kspace"]
    hidden = kspace.any(axis=0) & (np.random.default_rng(0).random(kspace.shape[1:]) < 0.05)
    hidden[sampling.calibration_region(kspace.any(axis=0), 24)] = False
    maps = maps_of(kspace)
    image = imaging.reconstruct_mri(kspace * ~hidden, part="complex").data
    assert relative_error(sampling.to_kspace(maps * image, (1, 2))[:, hidden], kspace[:, hidden]) < 0.45


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (np.fft.ifftshift, {}, "must be centred"),
        (np.abs, {}, "must be complex"),
        (np.zeros_like, {}, "every sample is 0"),
        (np.ravel, {}, "not k-space of 2 or 3"),
        (np.copy, {"order": "x,y"}, "order must name the 3 axes"),
        (np.copy, {"maps": np.ones((4, 9, 9))}, "are 4 x 9 x 9"),
        (np.copy, {"part": "real"}, "part must be one of"),
        (np.copy, {"voxel_size": [1, 0]}, "above 0"),
        (np.copy, {"frame": 1}, "no frame 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, options, cause):
    with pytest.raises(InputError, match=cause):
        imaging.reconstruct_mri(change(scan(coils=4)[0]), **options)

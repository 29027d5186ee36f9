import nibabel
import numpy as np
import pytest
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle
from skimage.transform import downscale_local_mean

from biolanes import InputError, InputWarning, cli, imaging
from biolanes.imaging import Volume
from biolanes.imaging.restoration import blurs, deblurring


def phantom(shape=(40, 45, 37)):
    """Three tissues with winding borders, and no signal between them."""
    field = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(shape), 6)
    return np.array([0, 0.3, 0.6, 1.0], np.float32)[np.digitize(field, np.quantile(field, [0.2, 0.45, 0.7]))]


def noisy(clean, noise, sigma=0.05):
    random = np.random.default_rng(1)
    if noise == "poisson":
        gain = sigma**2 / clean.mean()
        return random.poisson(clean / gain) * gain
    real, imaginary = random.normal(0, sigma, (2, *clean.shape))
    return np.hypot(clean + real, imaginary) if noise == "rician" else clean + real


def psnr(image, clean):
    return -10 * np.log10(np.mean((np.asarray(image) - clean) ** 2))


@pytest.mark.parametrize("shape", [(40, 45, 37), (151, 130), (90, 2, 101), (83, 91, 5)])
@pytest.mark.parametrize("noise", ["rician", "poisson", "gaussian"])
@pytest.mark.parametrize("method", ["nlm", "tv"])
def test_the_noise_is_recognised_measured_and_removed(shape, noise, method):
    clean = phantom(shape)
    image = noisy(clean, noise)
    restored = imaging.denoise(image, method=method)
    assert restored.history[:3] == (method, noise, pytest.approx(0.05, rel=0.1))
    assert psnr(restored, clean) > psnr(image, clean) + 4


@pytest.mark.parametrize("method", ["nlm", "tv"])
@pytest.mark.parametrize("noise", ["rician", "poisson"])
@pytest.mark.parametrize("level", [0.25, 2])
def test_a_flat_region_keeps_its_level(method, noise, level):
    image = noisy(np.full((30, 30, 30), level), noise, sigma=0.1)
    assert imaging.denoise(image, noise=noise, method=method).data.mean() == pytest.approx(level, rel=0.025)


@pytest.mark.parametrize(("modality", "noise"), [("MR", "rician"), ("CT", "gaussian"), ("PT", "poisson")])
def test_the_model_follows_the_modality(modality, noise):
    assert imaging.denoise(Volume(noisy(phantom() + 1, "gaussian"), modality=modality)).history.noise == noise


@pytest.mark.parametrize("seed", range(24))
def test_a_drawing_without_noise_is_unchanged(seed):
    random = np.random.default_rng(seed)
    shape = [(90, 70), (30, 41, 26), (60, 3, 55), (12, 12, 12)][seed % 4]
    fine = ndimage.gaussian_filter(random.standard_normal(np.multiply(shape, 2)), random.uniform(5, 12))
    levels = random.uniform(-100 * (seed % 3 == 0), 100, 4)[np.digitize(fine, np.quantile(fine, [0.3, 0.6, 0.9]))]
    sharp, mixed = levels[(slice(None, None, 2),) * len(shape)], downscale_local_mean(levels, 2)
    points, squares = random.random(shape) < 0.002, (np.indices(shape) // (3 + seed % 5)).sum(axis=0) % 2
    for image in (sharp, mixed, points, squares):
        with pytest.warns(InputWarning, match="no noise was found"):
            np.testing.assert_array_equal(imaging.denoise(image).data, image.astype(np.float32))


def test_edges_in_every_block_are_not_taken_for_noise():
    squares = (np.indices((64, 64)) // 4).sum(axis=0) % 2.0
    assert imaging.denoise(noisy(squares, "gaussian", 0.02)).history.sigma < 0.035
    ball = np.linalg.norm(np.indices((32, 32, 32)) - 16, axis=0) < 6
    assert imaging.denoise(noisy(ball * 1.0, "rician") * ball).history.sigma == pytest.approx(0.05, rel=0.2)


def test_padding_changes_neither_the_model_nor_the_level():
    restored = imaging.denoise(np.pad(noisy(phantom(), "rician"), 25))
    assert restored.history[1:3] == ("rician", pytest.approx(0.05, rel=0.1))


@pytest.mark.parametrize("mean", [0.2, 1, 5])
def test_a_few_counts_are_noisy_and_keep_their_mean(mean):
    lit = phantom() > 0
    restored = imaging.denoise(np.random.default_rng(0).poisson(mean * lit))
    assert restored.history.noise == "poisson"
    assert imaging.denoise(np.random.default_rng(0).poisson(mean * lit) / 7).history.noise == "poisson"
    assert np.std(restored.data[lit]) < 0.6 * mean**0.5 and restored.data.sum() == pytest.approx(mean * lit.sum(), 0.1)


@pytest.mark.parametrize("contrast", [10, 25, 40])
@pytest.mark.parametrize("air", ["rounded", "rayleigh"])
def test_a_suppressed_background_is_not_taken_for_the_noise(contrast, air):
    random = np.random.default_rng(contrast)
    texture, tissue_noise, real, imaginary = random.standard_normal((4, 60, 60, 40))
    texture = ndimage.gaussian_filter(texture, 1.2)
    head = np.linalg.norm(np.indices(texture.shape).T - (30, 30, 20), axis=-1).T < 19
    background = np.rint(np.abs(1 + 0.6 * real)) if air == "rounded" else 0.6 * np.hypot(real, imaginary)
    image = np.where(head, np.abs(120 + contrast * texture / texture.std() + 15 * tissue_noise), background)
    restored = imaging.denoise(Volume(image, modality="MR"))
    assert restored.history.sigma == pytest.approx(15, rel=0.2)
    assert (restored.data[head] > 0.5 * ndimage.minimum_filter(image, 3)[head]).all()


def test_a_rim_that_fades_into_the_background_does_not_lower_the_level():
    texture, tissue_noise, air = np.random.default_rng(0).standard_normal((3, 80, 80, 40))
    texture = ndimage.gaussian_filter(texture, 1.2)
    head = ndimage.gaussian_filter(1.0 * (np.linalg.norm(np.indices(air.shape).T - (40, 40, 20), axis=-1).T < 24), 1)
    image = np.rint(np.abs(head * (120 + 50 * texture / texture.std() + 15 * tissue_noise) + 1 + 0.6 * air))
    assert imaging.denoise(Volume(image, modality="MR")).history.sigma == pytest.approx(15, rel=0.2)


def coarse_head():
    """Three tissues whose borders cross nearly every block, and the ball that stands for the head."""
    field = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((96, 96, 80)), 2.6)
    clean = downscale_local_mean(np.array([0.4, 0.7, 1])[np.digitize(field, np.quantile(field, [0.3, 0.6]))], 2)
    return clean, np.linalg.norm(np.indices(clean.shape).T - (24, 24, 20), axis=-1).T < 21


@pytest.mark.parametrize(("slices", "thickness"), [(slice(None), 3), (slice(None), 6), (20, 3)])
def test_anatomy_is_not_taken_for_noise_when_the_air_is_masked(slices, thickness):
    clean, head = coarse_head()
    image = (noisy(clean, "rician", 0.01) * head)[..., slices]
    restored = imaging.denoise(Volume(image, np.diag([3, 3, thickness, 1]), modality="MR"))
    assert 0.007 < restored.history.sigma < 0.02


def test_anatomy_in_coarse_voxels_is_not_taken_for_noise():
    clean, head = coarse_head()
    image = np.where(head, noisy(clean, "rician", 0.01), noisy(0 * clean, "rician", 1e-4))
    restored = imaging.denoise(Volume(image, modality="MR"))
    assert restored.history.sigma == pytest.approx(0.01, rel=0.25)
    assert psnr(restored.data[head], clean[head]) > psnr(image[head], clean[head])
    clipped = Volume(np.minimum(image, 0.99), modality="MR")
    assert imaging.denoise(clipped).history.sigma > 0.0075  # clipped tissue is even, but shows no noise


def test_removing_the_bias_leaves_no_zero():
    assert imaging.denoise(noisy(phantom(), "rician", 0.2), noise="rician").data.min() > 0


@pytest.mark.parametrize("mean", [100, 20_000])
def test_many_counts_in_an_even_tissue_are_poisson(mean):
    restored = imaging.denoise(np.random.default_rng(0).poisson(mean, (30, 30, 30)))
    assert restored.history[1:3] == ("poisson", pytest.approx(mean**0.5, rel=0.1))


@pytest.mark.parametrize(("kind", "noise"), [("pet", "poisson"), ("mr_t1", "rician")])
def test_real_scans_without_a_modality_get_their_model(shared, kind, noise):
    assert imaging.denoise(shared / f"imaging/sarcomas/sts002_{kind}.nii.gz").history.noise == noise


def test_negative_values_are_never_rician():
    image = Volume(noisy(phantom() - 1, "gaussian"), modality="MR")
    restored = imaging.denoise(image)
    assert restored.history.noise == "gaussian"
    with pytest.warns(InputWarning, match="never negative"):
        np.testing.assert_array_equal(imaging.denoise(image, noise="rician").data, restored.data)


@pytest.mark.parametrize("options", [{}, {"method": "tv"}, {"blur": (1, 0, 2)}])
def test_the_result_depends_on_neither_unit_nor_memory_order_nor_threads(options):
    image, affine = noisy(phantom(), "rician").astype(np.float32), np.diag([1, 3, 1.2, 1])
    expected = imaging.denoise(Volume(image, affine), threads=1, **options).data
    np.testing.assert_array_equal(imaging.denoise(Volume(image, affine), threads=3, **options).data, expected)
    expected = imaging.denoise(Volume(image, affine), sigma=0.05, **options).data
    other = imaging.denoise(Volume(np.asfortranarray(image * 2.0**80), affine), sigma=0.05 * 2**80, **options).data
    np.testing.assert_allclose(other / 2.0**80, expected, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"method": "tv"}, {"blur": 1}])
def test_a_nan_is_counted_and_does_not_spread(options):
    image = noisy(phantom(), "rician")
    expected = imaging.denoise(image, **options).data
    image[20, 20, 20], image[0, 0, 0] = np.nan, np.inf
    with pytest.warns(InputWarning, match="2 voxels are NaN"):
        restored = imaging.denoise(image, **options)
    assert np.argwhere(np.isnan(restored.data)).tolist() == [[0, 0, 0], [20, 20, 20]]
    assert restored.history.missing_voxels == 2
    assert np.nanmean(np.abs(restored.data - expected)) < 1e-3


@pytest.mark.parametrize("noise", ["rician", "poisson", "gaussian"])
@pytest.mark.parametrize("shape", [(40, 45, 37), (151, 130)])
def test_deblurring_sharpens_up_to_the_border(noise, shape):
    clean, spacing = phantom(shape), np.array([0.5, 1, 0.8])
    image = noisy(ndimage.gaussian_filter(clean, 1.2 / spacing[: clean.ndim]), noise, 0.02)
    restored = imaging.denoise(Volume(image, np.diag([*spacing, 1])), noise=noise, blur=1.2)
    border = np.pad(np.zeros(np.subtract(shape, 6), bool), 3, constant_values=True)
    assert restored.history.convergence.converged
    for part in (border, ~border):
        assert psnr(restored.data[part], clean[part]) > psnr(image[part], clean[part]) + 2


def test_a_lopsided_kernel_is_undone():
    clean, kernel = phantom((120, 101)), np.pad(np.ones((1, 4)), ((2, 0), (3, 0)))
    image = noisy(ndimage.convolve(clean, kernel / 4), "gaussian", 0.01)
    assert psnr(imaging.denoise(image, kernel=kernel), clean) > psnr(image, clean) + 10


@pytest.mark.parametrize("shape", [(120, 101), (30, 33, 28)])
def test_a_nearly_separable_kernel_gives_the_exact_kernels_image(shape, monkeypatch):
    kernel = np.exp(-np.linalg.norm(np.indices((9,) * len(shape)) - 4, axis=0))
    kernel /= kernel.sum()
    assert blurs.KernelBlur(np.atleast_3d(kernel), (40, 40, 40)).lags
    image = noisy(ndimage.convolve(phantom(shape), kernel), "gaussian", 0.02)
    quick = imaging.denoise(image, kernel=kernel).data
    monkeypatch.setattr(blurs, "_NEARLY_SEPARABLE", 0)
    assert np.std(quick - imaging.denoise(image, kernel=kernel).data) < 0.2 * 0.02


def test_a_solver_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr(deblurring, "_MOST_STEPS", 3)
    with pytest.warns(InputWarning, match="not converged after 3 steps"):
        assert "unconverged" in str(imaging.denoise(noisy(phantom(), "rician"), blur=1).history)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::biolanes.InputWarning")
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (3, 1, 1), (2, 3, 4), (5, 5, 5)])
@pytest.mark.parametrize("options", [{}, {"method": "tv"}, {"blur": 0.6}, {"sigma": 0.1}, {"noise": "poisson"}])
def test_tiny_and_constant_images_come_through(shape, options):
    for level in (0, 7):
        np.testing.assert_array_equal(imaging.denoise(np.full(shape, level), **options).data, level)
    restored = imaging.denoise(np.random.default_rng(0).random(shape), **options)
    assert restored.shape == shape and np.isfinite(restored.data).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise": "pink"}, "noise must be one of"),
        ({"sigma": -1}, "sigma must be a positive"),
        ({"sigma": float("nan")}, "sigma must be a positive"),
        ({"blur": -1}, "none negative"),
        ({"blur": 1e9}, "wider than the image"),
        ({"blur": 1, "method": "nlm"}, "only the method tv"),
        ({"kernel": np.zeros((3, 3))}, "positive sum"),
        ({"kernel": np.ones((3, 3, 3))}, "doesn't fit"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        imaging.denoise(np.eye(9), **options)


def test_a_real_brain_comes_out_as_well_as_from_scikit_image(shared):
    clean = imaging.read(shared / "imaging/brains/b_t1.nii.gz").data[10:60, 50:100, 70:120] / 120
    image = noisy(clean, "rician", 0.09)
    peer = psnr(np.sqrt(np.maximum(denoise_tv_chambolle(image, 0.6 * 0.09) ** 2 - 2 * 0.09**2, 0)), clean)
    assert psnr(imaging.denoise(image, method="tv"), clean) > peer - 0.5
    assert psnr(imaging.denoise(image), clean) > peer + 1


def test_the_command_gives_the_librarys_result_and_says_what_it_chose(tmp_path, capsys):
    image = Volume(noisy(phantom(), "gaussian"), np.diag([-1, 2, 3, 1]))
    imaging.write(image, source := str(tmp_path / "scan é.nrrd"))
    out = str(tmp_path / "out.nii.gz")
    assert cli.run(["denoise", source, "-o", out, "--blur", "1"]) == 0
    written = nibabel.load(out)
    np.testing.assert_allclose(written.get_fdata(), imaging.denoise(source, blur=1).data)
    np.testing.assert_array_equal(written.affine, image.affine)
    assert written.header["descrip"].item().startswith(b"biolanes tv gaussian sigma=0.0")
    assert {"noise: gaussian", "method: tv (total variation, with deblurring)"} < {*capsys.readouterr().out.split("\n")}


@pytest.mark.parametrize(
    ("output", "cause"), [("in.nii", "overwrite"), ("out.png", "must end in"), ("a/b.nii", "folder")]
)
def test_the_command_refuses_a_bad_destination(tmp_path, capsys, output, cause):
    imaging.write(np.eye(4), tmp_path / "in.nii")
    assert cli.run(["denoise", str(tmp_path / "in.nii"), "-o", str(tmp_path / output)]) == 1
    assert cause in capsys.readouterr().err

"""MP-PCA beside DIPY, and radial MRI beside BART, on one thread."""

from functools import partial

import numpy as np
from cases import _reconstruction_peers as peers
from cases import _scans as scans
from cases._scans import phantoms
from cases.reconstruction import command
from harness import Rows, Setting, checked, race, run_once, table
from threadpoolctl import threadpool_limits

from biolanes import imaging

BART_SETTINGS = [(penalty, weight, 100) for penalty in "TW" for weight in (1e-4, 3e-4)]


def diffusion_scan(setting: Setting, shape: tuple[int, ...], frames: int, sigma: float) -> tuple[np.ndarray, ...]:
    """A brain whose fibres run along its contours, at b = 0, 1000 and 2000; without noise and with it."""
    random = np.random.default_rng(setting.seed)
    tissue = scans.brain(setting, (96, 96, 96))[*(slice(48 - size // 2, 48 + size // 2) for size in shape)]
    fibres = np.cross(np.stack(np.gradient(tissue), axis=-1), (0, 0, 1)) + 1e-4
    fibres /= np.linalg.norm(fibres, axis=-1, keepdims=True)
    directions = random.standard_normal((frames, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    weightings = np.where(np.arange(frames) % 10, 1 + np.arange(frames) % 2, 0)
    share = tissue[..., None] / tissue.max()
    clean = 100 * share * np.exp(-weightings * (0.3 + 1.3 * (fibres @ directions.T) ** 2))
    clean += 200 * (1 - share) * np.exp(-3 * weightings) + 20
    return clean, (clean + random.normal(0, sigma, clean.shape)).astype(np.float32)


@table("Series | DIPY, s | biolanes, s | Gain | Sigma over DIPY's | Over the true one | Error over DIPY's")
def mppca(setting: Setting) -> Rows:
    from dipy.denoise.localpca import mppca as dipy

    made = {f"Made, {n} frames": diffusion_scan(setting, (26, 26, 20), n, 4) for n in (16, 64, 120)}
    names = {"Real diffusion": "dwi/small_64D.nii", "Real fMRI": "fmri/fmri1.nii.gz"}
    real = {
        name: (None, imaging.read_series(setting.data(f"linalg/{file}")).planes().T) for name, file in names.items()
    }
    for name, (clean, noisy) in (made | real).items():
        ((seconds, ours),) = race([partial(imaging.denoise, noisy, threads=1)], 0.2)
        with threadpool_limits(1):
            theirs, answer = run_once(partial(dipy, noisy, return_sigma=True))
        restored, sigmas = answer()
        sigma = np.median(ours.history.noise_map.data)
        ratio = sigma / np.median(sigmas)
        errors = () if clean is None else (sigma / 4, np.std(ours.data - clean) / np.std(restored - clean))
        yield [
            f"{name}, {'x'.join(map(str, noisy.shape[:3]))}",
            f"{theirs:.3g}",
            f"{seconds:.3g}",
            checked(f"{theirs / seconds:.0f}x", theirs > 10 * seconds, "10x"),
            checked(f"{ratio:.3f}", abs(ratio - 1) < 0.05, "within 5%"),
            *([f"{error:.2f}" for error in errors] or ["", ""]),
        ]


@table("Radial, 1% noise, whole commands | BART, s | biolanes, s | Gain | PSNR in dB, BART | biolanes")
def radial(setting: Setting) -> Rows:
    for size, coils, spokes in [(192, 8, 48)]:
        truth = scans.brain(setting, (size, size), 0.1)
        truth /= truth.max()
        positions = phantoms.spokes(spokes, size)
        samples = phantoms.samples_at(positions, truth * phantoms.smooth_phase(truth.shape), coils, 0.01, setting.seed)
        stem = setting.scratch / "radial"
        near = slice(size - 24, size + 24)
        peers.write_radial(stem, samples, positions)
        peers.write_radial(f"{stem}-near", samples[..., near].copy(), positions[:, near])
        runs = [run_once(partial(peers.bart_radial, stem, size, *each, 1)) for each in BART_SETTINGS]
        best, theirs = max((phantoms.psnr(answer(), truth), seconds) for seconds, answer in runs)
        ((seconds, image),) = race([command(setting, "mri", "tv", kspace=samples, trajectory=positions)], 0, 2)
        psnr = phantoms.psnr(image.reshape(truth.shape), truth)
        yield [
            f"{size}², {coils} coils, {spokes} spokes",
            f"{theirs:.2f}",
            f"{seconds:.2f}",
            checked(f"{theirs / seconds:.1f}x", theirs > 2 * seconds, "2x"),
            f"{best:.1f}",
            checked(f"{psnr:.1f}", psnr > best, "BART's"),
        ]

"""CT beside ASTRA, scikit-image and RTK; MRI beside BART and SigPy; sparse recovery beside scikit-learn.

An answer agrees if its error against the known object is at most 5% above the peer's (0.4 dB). biolanes has its
defaults. The peers are told the rotation axis, and have about the best weights that
tables/reconstruction.py finds for them.
"""

import json
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from cases import _reconstruction_peers as peers
from cases import _scans as scans
from harness import BIOLANES, Case, Growth, Process, Setting, Trial

from biolanes import imaging

MARGIN = 1.05
DECIBELS = 0.4
TV_WEIGHT = {"ellipsoids": 0.18, "brain": 0.05}  # of scikit-image's TV, times the width of a slice
BART_PENALTY = {"tv": ("T", 0.003), "wavelet": ("W", 0.002)}  # its IHT aborts in version 0.8
SIGPY_WEIGHT = 0.005
SIGPY_SHARE = 0.3

# The ways: L in the library, F the same but finding the axis, C as a command; A also with AVX2; + only if large.
CT = [  # method, object, beam, width, slices, views, and the ways to run it
    ("fbp", "brain", "parallel", 63, 1, 90, "LF"),
    ("fbp", "brain", "parallel", 255, 1, 180, "LFCA"),
    ("fbp", "ellipsoids", "parallel", 640, 2, 181, "LF"),
    ("fbp", "ellipsoids", "parallel", 1200, 1, 400, "C"),
    ("fbp", "ellipsoids", "parallel", 203, 37, 120, "LC"),
    ("fbp", "brain", "fan", 301, 1, 240, "L"),
    ("fbp", "ellipsoids", "cone", 128, 80, 90, "LA"),
    ("fbp", "ellipsoids", "cone", 300, 5, 200, "L"),
    ("sart-tv", "ellipsoids", "parallel", 64, 1, 20, "LF"),
    ("sart-tv", "brain", "parallel", 128, 1, 30, "LFC"),
    ("sart-tv", "brain", "parallel", 256, 1, 60, "LA"),
    ("sart-tv", "ellipsoids", "parallel", 512, 2, 30, "C"),
    ("sart-tv", "brain", "parallel", 181, 5, 45, "L"),
    ("sart-tv", "ellipsoids", "parallel", 128, 13, 30, "LA"),
    ("sart-tv", "ellipsoids", "fan", 257, 1, 60, "LA"),
    ("sart-tv", "ellipsoids", "cone", 96, 64, 45, "L"),
    ("sart-tv", "brain", "parallel", 512, 64, 90, "C+"),
    ("em-tv", "ellipsoids", "parallel", 256, 1, 30, "LC"),
    ("em-tv", "brain", "fan", 150, 3, 45, "L"),
    ("em-tv", "ellipsoids", "cone", 75, 41, 40, "L"),
]
MRI = [  # method, shape, coils, undersampled axes, and the ways
    ("tv", (64, 64), 1, 2, "L"),
    ("tv", (256, 256), 1, 2, "CA"),
    ("tv", (181, 217), 1, 2, "L"),
    ("tv", (192, 160), 8, 1, "C"),
    ("tv", (96, 80, 72), 1, 2, "C"),
    ("tv", (40, 48, 36), 4, 2, "L"),
    ("tv", (128, 128, 128), 8, 2, "C+"),
    ("wavelet", (256, 256), 1, 2, "LCA"),
    ("wavelet", (230, 180), 8, 2, "L"),
    ("wavelet", (12, 120, 100), 1, 2, "L"),
    ("wavelet", (64, 64, 64), 1, 3, "C"),
    ("iht", (256, 256), 1, 2, "LC"),
    ("iht", (48, 64, 56), 1, 2, "L"),
    ("cosamp", (200, 200), 1, 2, "LC"),
    ("cosamp", (128, 128), 4, 2, "L"),
]


def command(setting: Setting, kind: str, method: str, **arrays: Any) -> Process:
    raw = setting.scratch / "raw.npz"
    out = setting.scratch / "out.nii"
    np.savez(raw, **arrays)
    words = [BIOLANES, "reconstruct", kind, raw, "-o", out, "--method", method, "--threads", setting.threads]
    return Process(words, lambda: imaging.read(out).data, removes=[out])


def ct(setting: Setting, how: str, method: str, subject: str, *layout: Any) -> Trial:
    scan = scans.ct(setting, subject, *layout)
    geometry = scan.geometry
    settings = scan.settings()
    options = {"distances": scan.distances(), "threads": setting.threads}
    if method != "fbp":
        options["weight"] = TV_WEIGHT[subject] / geometry.columns
    rivals = {"RTK": peers.rtk_ct} if geometry.beam == "cone" else {"ASTRA": peers.astra_ct}
    if method == "fbp" and geometry.beam == "parallel" and geometry.columns % 2 and geometry.rows == 1:
        rivals["scikit-image"] = peers.iradon
    if method == "fbp" and geometry.beam == "fan":  # ASTRA's FBP of a fan needs a GPU
        rivals = {"RTK": peers.rtk_ct}

    def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
        return scan.error(ours) <= MARGIN * scan.error(theirs)

    if how == "C":
        ours = command(setting, "ct", method, projections=scan.integrals, **settings)
        out = setting.scratch / "peer.npy"
        files = [setting.scratch / "raw.npz", out, json.dumps(options)]
        scripts = {name: [sys.executable, peers.__file__, rival.__name__, *files] for name, rival in rivals.items()}
        read = partial(np.load, out)
        return Trial(ours, {name: Process(words, read, removes=[out]) for name, words in scripts.items()}, agree)
    calls = {name: partial(rival, scan.integrals, geometry.angles, **options) for name, rival in rivals.items()}
    for rival in rivals.values():  # their imports are not timed
        rival(scan.integrals[:2, :8, :8].copy(), geometry.angles[:2], **options)
    given = settings if how == "F" else {"geometry": geometry}
    return Trial(
        lambda: imaging.reconstruct_ct(scan.integrals, method=method, threads=setting.threads, **given).data,
        calls,
        agree,
    )


def mri(setting: Setting, how: str, method: str, *layout: Any) -> Trial:
    scan = scans.mri(setting, *layout)
    stem = setting.scratch / "k"
    peers.write_cfl(stem, scan.kspace)
    rivals = {}
    if method in BART_PENALTY:
        rivals["BART"] = partial(peers.bart, stem, scan.kspace.shape, *BART_PENALTY[method], setting.threads)
    if not rivals or (method == "wavelet" and how == "L" and scan.truth.ndim == 2):
        options = SIGPY_WEIGHT, None if rivals else SIGPY_SHARE
        peers.sigpy(np.ones((1, 32, 32), np.complex64), *options)  # its start is not timed, even beside a command
        rivals["SigPy"] = partial(peers.sigpy, scan.kspace, *options)
    if how == "C":
        ours: Any = command(setting, "mri", method, kspace=scan.kspace)
    else:
        ours = lambda: imaging.reconstruct_mri(scan.kspace, method=method, threads=setting.threads).data  # noqa: E731
    return Trial(ours, rivals, lambda found, theirs: scan.psnr(found) >= scan.psnr(theirs) - DECIBELS)


def sparse(setting: Setting, method: str, rows: int, columns: int, sparsity: int) -> Trial:
    from sklearn.linear_model import orthogonal_mp

    random = np.random.default_rng(setting.seed)
    matrix = random.normal(size=(rows, columns))
    matrix /= np.linalg.norm(matrix, axis=0)
    signal = random.permutation(random.normal(size=columns) * (np.arange(columns) < sparsity))
    ours = partial(getattr(imaging, method), matrix, matrix @ signal, sparsity, threads=setting.threads)
    theirs = partial(orthogonal_mp, matrix, matrix @ signal, n_nonzero_coefs=sparsity)
    return Trial(ours, {"scikit-learn's OMP": theirs}, lambda found, _: np.allclose(found, signal, atol=1e-9))


def larger_ct(setting: Setting, method: str, beam: str, size: int, slices: int, views: int, factor: int) -> Process:
    """A single slice grows in its width, and any other scan in its height."""
    size, slices = (round(size * factor**0.5), 1) if slices == 1 else (size, slices * factor)
    scan = scans.ct(setting, "ellipsoids", beam, size, slices, views, judged=False)
    return command(setting, "ct", method, projections=scan.integrals, **scan.settings())


def larger_mri(setting: Setting, method: str, coils: int, factor: int) -> Process:
    return command(setting, "mri", method, kspace=scans.mri(setting, (16 * factor, 64, 64), coils).kspace)


def cases(setting: Setting) -> Iterator[Case | Growth]:
    def each(feature: str, shape: str, ways: str, prepare: Any, *row: Any) -> Iterator[Case]:
        chosen = [how for how in ways if how in "LFC" and (setting.large or "+" not in ways)]
        for how in chosen:
            name = shape + ", axis unknown" * (how == "F")
            interface = "command" if how == "C" else "library"
            yield Case(feature, name, interface, partial(prepare, setting, how, *row), "A" in ways and how == ways[0])

    for *row, ways in CT:
        method, subject, beam, size, slices, views = row
        yield from each(f"CT {method}", f"{beam}, {size}x{size}x{slices}, {views} views, {subject}", ways, ct, *row)
    for *row, ways in MRI:
        yield from each(f"MRI {row[0]}", scans.mri_name(*row[1:]), ways, mri, *row)
    for method in ("iht", "cosamp"):
        for rows, columns, sparsity in ((250, 1000, 40), (1500, 6000, 200)):
            name = f"{sparsity} of {columns:,} from {rows:,}"
            yield Case(method, name, "library", partial(sparse, setting, method, rows, columns, sparsity))
    yield Growth("CT fbp", "parallel, 256x256x24", partial(larger_ct, setting, "fbp", "parallel", 256, 24, 60))
    yield Growth("CT sart-tv", "fan, one slice of 256x256", partial(larger_ct, setting, "sart-tv", "fan", 256, 1, 30))
    yield Growth("CT sart-tv", "cone, 128x128x12", partial(larger_ct, setting, "sart-tv", "cone", 128, 12, 40))
    yield Growth("MRI tv", "16x64x64, 4 coils", partial(larger_mri, setting, "tv", 4))

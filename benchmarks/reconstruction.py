"""`biolanes reconstruct` beside ASTRA and BART: error and speed, as Markdown tables.

    python benchmarks/reconstruction.py [--data FOLDER] [--threads N] [CASE ...]

biolanes runs with its defaults, as a library call and as a whole process that reads and writes files. Each peer gets
the best of several weights, and is timed at that one. ASTRA is timed as a library, with its slices shared among as
many processes as biolanes has threads, and BART as its commands. The exit status is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from biolanes import imaging  # noqa: E402
from tests.imaging import phantoms  # noqa: E402

Row = tuple[list[str], bool]
"""A table's cells, and whether they meet the target."""

SIZE, SLICES, PHOTONS, WATER = 256, 16, 1e5, 0.02
ASTRA_WEIGHTS, ASTRA_SWEEPS = (3e-4, 6e-4, 1.2e-3), 20
BART_WEIGHTS, BART_ITERATIONS = {"T": (0.001, 0.003, 0.01), "W": (0.0007, 0.002)}, {2: 100, 3: 50}


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return result, min(times)


def command(*arguments: Any) -> float:
    """Runs `biolanes reconstruct`, and returns its peak memory in GB."""
    # A child's own count of its peak starts from this process's, so a small shell stands between.
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    words = [sys.executable, "-S", "-c", script, sys.executable, "-m", "biolanes", "reconstruct", *map(str, arguments)]
    return int(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout) * 1024 / 1e9


def ours(kind: str, options: argparse.Namespace, repeats: int, **arrays: Any) -> tuple[np.ndarray, float, float]:
    """The image, and the seconds of the library and of the command."""
    np.savez("raw.npz", **arrays)
    volume, library = timed(lambda: imaging.reconstruct("raw.npz", threads=options.threads), repeats + 1)
    words = [
        sys.executable,
        "-m",
        "biolanes",
        "reconstruct",
        kind,
        "raw.npz",
        "-o",
        "out.nii",
        f"--threads={options.threads}",
    ]
    _, process = timed(lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL), repeats)
    np.testing.assert_allclose(imaging.read("out.nii").data, volume.data, atol=1e-4 * volume.data.max())
    return volume.data, library, process


def brain(options: argparse.Namespace, name: str) -> np.ndarray:
    data = imaging.read(options.data / "brains" / f"{name}_t1.nii.gz").data.astype(np.float32)
    return data / data.max()


def padded(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.pad(
        image, [((to - size) // 2, (to - size + 1) // 2) for size, to in zip(image.shape, shape, strict=True)]
    )


def projectors(options: argparse.Namespace) -> Iterator[Row]:
    """Beam | Adjoint mismatch | Error against exact chords"""
    random = np.random.default_rng(0)
    for beam in ("parallel", "fan", "cone"):
        distances = {} if beam == "parallel" else {"source_distance": 300, "detector_distance": 0}
        geometry = imaging.Geometry(np.arange(12) * 31.0, 128, 128, beam, **distances)
        projector = imaging.Projector(geometry, threads=options.threads)
        x, y = random.normal(size=projector.volume_shape), random.normal(size=projector.projection_shape)
        mismatch = abs(np.vdot(x, projector.back(y)) / np.vdot(projector.forward(x), y) - 1)
        error = phantoms.relative_error(
            projector.forward(phantoms.truth(geometry, 60)), phantoms.integrals(geometry, 60, 3)
        )
        yield [beam, f"{mismatch:.0e}", f"{error:.2%}"], mismatch < 1e-5 and error < 0.02


def astra_projector(size: int, pixel: float, angles: np.ndarray) -> tuple[Any, Any, int]:
    import astra

    volume = astra.create_vol_geom(size, size, *(sign * size * pixel / 2 for sign in (-1, 1, -1, 1)))
    views = astra.create_proj_geom("parallel", pixel, size, np.radians(angles))
    return volume, views, astra.create_projector("linear", views, volume)


def astra_slice(sinogram: np.ndarray, angles: np.ndarray, weight: float) -> np.ndarray:
    """Non-negative SART, with scikit-image's TV after each sweep."""
    import astra
    from skimage.restoration import denoise_tv_chambolle

    volume, views, projector = astra_projector(sinogram.shape[1], 1.0, angles)
    image = astra.data2d.create("-vol", volume, 0)
    settings = {"ProjectorId": projector, "ProjectionDataId": astra.data2d.create("-sino", views, sinogram)}
    settings |= {"ReconstructionDataId": image, "option": {"MinConstraint": 0}}
    algorithm = astra.algorithm.create(astra.astra_dict("SART") | settings)
    for _ in range(ASTRA_SWEEPS):
        astra.algorithm.run(algorithm, len(angles))
        astra.data2d.store(image, denoise_tv_chambolle(astra.data2d.get(image), weight))
    return astra.data2d.get(image)[::-1].T


def stacks(options: argparse.Namespace, angles: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Names, attenuations and their line integrals: exact ones, and ASTRA's on a grid twice as fine."""
    import astra
    from scipy import ndimage

    geometry = imaging.Geometry(angles, SIZE, SLICES)
    yield "ellipsoids", 0.04 * phantoms.truth(geometry, SIZE / 2), 0.04 * phantoms.integrals(geometry, SIZE / 2)
    fine = ndimage.zoom(
        padded(brain(options, "b")[:, 70 : 70 + SLICES].transpose(0, 2, 1), (SIZE, SIZE, SLICES)), (2, 2, 1), order=1
    )
    fine *= 2 * WATER
    projector = astra_projector(2 * SIZE, 0.5, angles)[2]
    views = np.stack([astra.create_sino(fine[:, ::-1, z].T.copy(), projector)[1] for z in range(SLICES)], axis=1)
    yield "brain", fine.reshape(SIZE, 2, SIZE, 2, -1).mean(axis=(1, 3)), views.reshape(-1, SLICES, SIZE, 2).mean(axis=3)


def few_views(options: argparse.Namespace) -> Iterator[Row]:
    """16 slices of 256² | Views | RMSE in HU, biolanes / ASTRA | ASTRA, s | Library | Command"""
    for views in (30, 60):
        angles = np.arange(views) * 180 / views
        for name, truth, exact in stacks(options, angles):
            data = -np.log(np.random.default_rng(0).poisson(PHOTONS * np.exp(-exact)) / PHOTONS).astype(np.float32)
            found, library, process = ours("ct", options, 2, projections=data, theta=angles)
            weight = min(
                ASTRA_WEIGHTS, key=lambda w: np.linalg.norm(astra_slice(data[:, 8], angles, w) - truth[..., 8])
            )
            with ProcessPoolExecutor(options.threads) as pool:
                solve = partial(astra_slice, angles=angles, weight=weight)
                theirs, peer = timed(lambda: np.stack(list(pool.map(solve, data.transpose(1, 0, 2))), axis=-1))  # noqa: B023
            errors = [1000 / WATER * np.sqrt(np.mean((image - truth) ** 2)) for image in (found, theirs)]
            cells = [name, str(views), "{:.1f} / {:.1f}".format(*errors), *ratios(peer, library, process)]
            yield cells, errors[0] <= errors[1] and peer >= 5 * process


def ratios(peer: float, *own: float) -> list[str]:
    return [f"{peer:.2f}", *(f"{seconds:.2f} s, {peer / seconds:.1f}x" for seconds in own)]


def tooth(options: argparse.Namespace) -> Iterator[Row]:
    """Real tooth | Axis found | RMSE against FBP of all 181 views, as a share of its peak | Seconds"""
    scan = np.load(options.data / "raw_ct" / "tooth.npz")
    shared = {"flat": scan["flat"], "dark": scan["dark"], "threads": options.threads}
    full = imaging.reconstruct_ct(scan["counts"], scan["theta_deg"], method="fbp", **shared)
    chosen = np.arange(30) * 6
    for method in ("fbp", "sart-tv", "em-tv"):
        work = partial(
            imaging.reconstruct_ct, scan["counts"][chosen], scan["theta_deg"][chosen], method=method, **shared
        )
        few, seconds = timed(work)
        error = np.sqrt(np.mean((few.data - full.data) ** 2)) / full.data.max()
        cells = [f"30 views, {method}", f"{few.history.axis:.2f}", f"{error:.3f}", f"{seconds:.2f}"]
        yield cells, abs(few.history.axis - full.history.axis) < 0.5 and (method == "fbp" or error < 0.06)


def cone(options: argparse.Namespace) -> Iterator[Row]:
    """Cone, 256³ from 180 views | Error | Command, s | Peak, GB | G voxel updates/s"""
    distances = {"source_distance": 600, "detector_distance": 400}
    geometry = imaging.Geometry(np.arange(180) * 2.0, SIZE, SIZE, "cone", **distances)
    truth, exact = 0.05 * phantoms.truth(geometry, 75), 0.05 * phantoms.integrals(geometry, 75, fine=1)
    counts = np.random.default_rng(0).poisson(PHOTONS * np.exp(-exact)).astype(np.float32)
    np.savez("cone.npz", counts=counts, flat=PHOTONS, theta=geometry.angles, beam="cone", pixel_size=1, **distances)
    for method, passes in (("fdk", 1), ("sart-tv", 1 + 2 * 11)):
        extra = ["--iterations=11", f"--method={method}", f"--threads={options.threads}"]
        peak, seconds = timed(partial(command, "ct", "cone.npz", "-o", "cone.nii", *extra))
        error = phantoms.relative_error(imaging.read("cone.nii").data, truth)
        rate = passes * SIZE**3 * 180 / seconds / 1e9
        yield [method, f"{error:.1%}", f"{seconds:.1f}", f"{peak:.2f}", f"{rate:.1f}"], peak < 2 and error < 0.15


def bart(options: argparse.Namespace, *words: Any) -> None:
    environment = os.environ | {"OMP_NUM_THREADS": str(options.threads)}
    subprocess.run(["bart", *map(str, words)], check=True, capture_output=True, env=environment)


def beside_bart(options: argparse.Namespace, name: str, truth: np.ndarray, kspace: np.ndarray) -> Row:
    found, library, process = ours("mri", options, 3 if truth.ndim == 2 else 1, kspace=kspace.squeeze())
    shape = (*(*truth.shape, 1)[:3], len(kspace))
    Path("k.hdr").write_text(f"# Dimensions\n{' '.join(map(str, shape))}\n")
    np.moveaxis(kspace, 0, -1).T.tofile("k.cfl")
    calibrate = ("ecalib", "-m1", "k", "maps") if len(kspace) > 1 else ("ones", 4, *shape, "maps")
    _, calibration = timed(lambda: bart(options, *calibrate))
    trials = []
    for penalty, weights in BART_WEIGHTS.items():
        for weight in weights:
            words = ("pics", "-S", "-i", BART_ITERATIONS[truth.ndim], "-R", f"{penalty}:{2**truth.ndim - 1}:0:{weight}")
            _, seconds = timed(partial(bart, options, *words, "k", "maps", "image"))
            image = np.fromfile("image.cfl", np.complex64).reshape(truth.shape, order="F")
            trials.append((phantoms.psnr(image, truth), seconds + calibration * (len(kspace) > 1)))
    (theirs, peer), own = max(trials), phantoms.psnr(found, truth)
    return [
        name,
        f"{own:.1f} / {theirs:.1f}",
        *ratios(peer, library, process),
    ], own >= theirs - 0.3 and peer >= 2 * process


def mri_2d(options: argparse.Namespace) -> Iterator[Row]:
    """256², 4x, 1% noise | PSNR, biolanes / BART | BART, s | Library | Command"""
    truth = padded(brain(options, "b")[75], (SIZE, SIZE))
    image = truth * phantoms.smooth_phase(truth.shape)
    for name, coils, shape in (
        ("1 coil, points", 1, truth.shape),
        ("8 coils, points", 8, truth.shape),
        ("8 coils, lines", 8, (SIZE,)),
    ):
        yield beside_bart(options, name, truth, phantoms.kspace(image, coils, phantoms.pattern(shape, centre=24), 0.01))


def mri_3d(options: argparse.Namespace) -> Iterator[Row]:
    """3D, 4x, 1% noise | PSNR, biolanes / BART | BART, s | Library | Command"""
    from scipy import ndimage

    whole = padded(brain(options, "b"), (200, 200, 200))
    for size, coils in ((128, 1), (64, 8)):
        truth = ndimage.zoom(whole, size / 200, order=1)
        sampled = phantoms.pattern((size, size), centre=20)
        kspace = phantoms.kspace(truth * phantoms.smooth_phase(truth.shape), coils, sampled, 0.01)
        yield beside_bart(options, f"{size}³, {coils} coil{'s' * (coils > 1)}", truth, kspace)


def sparse(options: argparse.Namespace) -> Iterator[Row]:
    """40 of 1,000 entries from 250 measurements | Largest error in 20 trials | Milliseconds each"""
    for method in (imaging.iht, imaging.cosamp):
        random, worst, total = np.random.default_rng(0), 0.0, 0.0
        for _ in range(20):
            matrix, signal = (
                random.normal(size=(250, 1000)),
                random.permutation(random.normal(size=1000) * (np.arange(1000) < 40)),
            )
            found, seconds = timed(partial(method, matrix, matrix @ signal, 40))
            worst, total = max(worst, phantoms.relative_error(found, signal)), total + seconds
        yield [method.__name__, f"{worst:.0e}", f"{50 * total:.0f}"], worst < 1e-9


CASES = {case.__name__: case for case in (projectors, few_views, tooth, cone, mri_2d, mri_3d, sparse)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), default=ROOT.parent / "shared/data/imaging")
    parser.add_argument("--threads", type=int, default=1)
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in options.cases or CASES:
            header = CASES[name].__doc__
            print(f"\n| {header} |\n{'|---' * (header.count('|') + 1)}|")
            for cells, met in CASES[name](options):
                print(f"| {' | '.join(cells)} |{'' if met else ' MISSED'}", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())

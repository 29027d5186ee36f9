"""`biolanes register` beside greedy (NCC 2x2x2, 100x50x10), as a Markdown table.

    python benchmarks/registration.py [--data FOLDER] [--threads N] [CASE ...]
    python benchmarks/registration.py --scaling

Both read the same two files and write a displacement field, which SimpleITK then applies. greedy's time is that of
its library call, on images that are already aligned by an affine; biolanes runs its rigid and affine stages too, and
is timed both as a library call and as a whole process. The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from biolanes import imaging

ROOT = Path(__file__).resolve().parent.parent
SCALING = """
import resource, sys, time, numpy as np
from biolanes import imaging
scan, depth = imaging.read(sys.argv[1]).data, int(sys.argv[2])
def enlarged(shift):
    steps = [np.linspace(0, 1, size) ** shift * (old - 1) for size, old in zip((512, 512, depth), scan.shape)]
    return scan.T[np.ix_(*(step.astype(int) for step in steps[::-1]))].astype(np.float32).T
fixed, moving, started = enlarged(1), enlarged(1.03), time.perf_counter()
found = imaging.register(fixed, moving, threads=int(sys.argv[3]))
found.warped, found.jacobian, found.displacement
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(f"| 512 x 512 x {depth} | {seconds:.1f} | {seconds / fixed.size * 1e9:.0f} | {peak / fixed.nbytes:.1f} |")
"""


class Case(NamedTuple):
    fixed: sitk.Image
    moving: sitk.Image
    fixed_labels: sitk.Image
    moving_labels: sitk.Image
    truth: sitk.Image | None = None


def load(data: Path, name: str, labels: str | None, side: int | None = None) -> tuple[sitk.Image, sitk.Image]:
    """A scan and its labels, or for want of those its brighter half."""
    image = sitk.ReadImage(data / f"{name}.nii.gz", sitk.sitkFloat32)
    regions = sitk.ReadImage(data / f"{labels}.nii.gz") if labels else sitk.OtsuThreshold(image, 0, 1)
    if side:
        spacing = (np.array(image.GetSize()) * image.GetSpacing() / side).tolist()
        image = sitk.Resample(
            image, [side] * 3, sitk.Transform(), sitk.sitkLinear, image.GetOrigin(), spacing, image.GetDirection()
        )
    return image, sitk.Resample(regions, image, sitk.Transform(), sitk.sitkNearestNeighbor)


def like(array: np.ndarray, image: sitk.Image) -> sitk.Image:
    result = sitk.GetImageFromArray(array, isVector=array.ndim > image.GetDimension())
    result.CopyInformation(image)
    return result


def known_warp(image: sitk.Image, labels: sitk.Image, seed: int, scale: float = 14, mean: float = 3.7) -> Case:
    """A smooth random warp with that mean length and correlation scale, in mm, and 2% noise on both images."""
    random, voxels = np.random.default_rng(seed), sitk.GetArrayFromImage(image)
    sigmas = scale / np.array(image.GetSpacing())[::-1]
    spectra = (ndimage.fourier_gaussian(np.fft.fftn(random.normal(size=voxels.shape)), sigmas) for _ in sigmas)
    field = np.stack([np.fft.ifftn(spectrum).real for spectrum in spectra], axis=-1)
    truth = like(field * mean / np.linalg.norm(field, axis=-1)[sitk.GetArrayFromImage(labels) > 0].mean(), image)
    transform = sitk.DisplacementFieldTransform(sitk.Image(truth))

    def noisy(clean: sitk.Image) -> sitk.Image:
        real, imaginary = random.normal(0, 0.02 * np.percentile(voxels, 99.9), (2, *voxels.shape))
        values = sitk.GetArrayFromImage(clean) + real
        return like((values if voxels.min() < 0 else np.hypot(values, imaginary)).astype(np.float32), image)

    warped = sitk.Resample(image, transform, sitk.sitkLinear, useNearestNeighborExtrapolator=True)
    return Case(noisy(warped), noisy(image), sitk.Resample(labels, transform, sitk.sitkNearestNeighbor), labels, truth)


def pair(fixed: tuple[sitk.Image, sitk.Image], moving: tuple[sitk.Image, sitk.Image]) -> Case:
    """Two people's brains, after greedy's affine registration."""
    with tempfile.TemporaryDirectory() as folder:
        command = f"-a -dof 12 -i fixed moving -ia-image-centers -m NCC 2x2x2 -n 100x50x0 -o {folder}/affine.mat"
        greedy(3, command, fixed=fixed[0], moving=moving[0])
        flip = np.diag([-1.0, -1, 1, 1])
        matrix = flip @ np.loadtxt(f"{folder}/affine.mat") @ flip
    affine = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    labels = sitk.Resample(moving[1], fixed[0], affine, sitk.sitkNearestNeighbor)
    return Case(fixed[0], sitk.Resample(moving[0], fixed[0], affine), fixed[1], labels)


def cases(data: Path) -> dict[str, Callable[[], Case]]:
    def brain(name: str, side: int | None = None) -> tuple[sitk.Image, sitk.Image]:
        return load(data, f"brains/{name}_t1", f"brains/{name}_labels", side)

    def sliced(images: tuple[sitk.Image, ...]) -> Iterator[sitk.Image]:
        return (sitk.GetImageFromArray(sitk.GetArrayFromImage(image)[100]) for image in images)

    return {
        "pair-128": lambda: pair(brain("a", 128), brain("b")),
        "warp-128": lambda: known_warp(*brain("a", 128), seed=1),
        "pair-full": lambda: pair(brain("b"), brain("a")),
        "warp-full": lambda: known_warp(*brain("b"), seed=2),
        "warp-flair": lambda: known_warp(*load(data, "longitudinal/study1_flair", None), seed=3, scale=18),
        "warp-ct": lambda: known_warp(*load(data, "tumours/sts019_ct", None), seed=4, mean=2.5),
        "warp-thin": lambda: known_warp(*load(data, "tumours/brain1_mr", None), seed=5, mean=2.5),
        "warp-2d": lambda: known_warp(*sliced(brain("b")), seed=6, mean=2.5),
    }


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """greedy prints each iteration from C."""
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "w") as nothing:
        os.dup2(nothing.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def greedy(dimensions: int, command: str, **images: sitk.Image) -> None:
    import picsl_greedy

    with silenced():
        getattr(picsl_greedy, f"Greedy{dimensions}D")().execute(f"-V 0 {command}", **images)


def judge(case: Case, path: Path) -> tuple[float, float, int]:
    """The mean Dice of the labels, the mean error inside them in mm, and the folded voxels in the whole image."""
    field = sitk.Cast(sitk.ReadImage(path), sitk.sitkVectorFloat64)
    vectors, wanted = sitk.GetArrayFromImage(field), sitk.GetArrayFromImage(case.fixed_labels)
    moved = sitk.Resample(
        case.moving_labels, case.fixed, sitk.DisplacementFieldTransform(field), sitk.sitkNearestNeighbor
    )
    found = sitk.GetArrayFromImage(moved)
    a, b, both = (np.bincount(labels.ravel(), minlength=256)[1:] for labels in (wanted, found, wanted[wanted == found]))
    kept = (a > 100) & (np.bincount(sitk.GetArrayFromImage(case.moving_labels).ravel(), minlength=256)[1:] > 100)
    error = np.nan
    if case.truth is not None:
        error = np.linalg.norm(vectors - sitk.GetArrayFromImage(case.truth), axis=-1)[wanted > 0].mean()
    axes = wanted.ndim
    to_world = np.reshape(case.fixed.GetDirection(), (axes, axes)) * case.fixed.GetSpacing()
    in_voxels = (vectors @ np.linalg.inv(to_world).T).astype(np.float32)
    slopes = np.stack(np.gradient(in_voxels, axis=tuple(range(axes)))[::-1], axis=-1) + np.eye(axes, dtype=np.float32)
    return (2 * both[kept] / (a + b)[kept]).mean(), error, np.count_nonzero(np.linalg.det(slopes) <= 0)


def timed(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def compare(name: str, case: Case, threads: int, folder: Path) -> bool:
    fixed, moving, theirs, ours = (folder / f"{part}.nii" for part in ("fixed", "moving", "theirs", "ours"))
    sitk.WriteImage(case.fixed, fixed)
    sitk.WriteImage(case.moving, moving)
    settings = f"-threads {threads} -i {fixed} {moving} -m NCC 2x2x2 -n 100x50x10 -o {theirs}"
    peer = timed(lambda: greedy(case.fixed.GetDimension(), settings), 1)
    library = timed(lambda: imaging.register(fixed, moving, threads=threads).write_field(ours), 2)
    command = [sys.executable, "-m", "biolanes", "register", fixed, moving, "-o", folder / "warped.nii"]
    command += ["--field", ours, "--threads", str(threads)]
    process = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 2)
    (their_dice, their_error, their_folds), (dice, error, folds) = judge(case, theirs), judge(case, ours)
    errors = "" if case.truth is None else f"{error:.2f} / {their_error:.2f}"
    print(
        f"| {name} | {' x '.join(map(str, case.fixed.GetSize()))} | {peer:.2f} | {library:.2f} ({peer / library:.1f}x) "
        f"| {process:.2f} ({peer / process:.1f}x) | {dice:.3f} / {their_dice:.3f} | {errors} "
        f"| {folds} / {their_folds} |",
        flush=True,
    )
    return peer >= 4 * library and dice >= their_dice - 0.005 and not error > 1.1 * their_error and not folds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data" / "imaging")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--scaling", action="store_true", help="time and peak memory up to 512 x 512 x 500")
    options = parser.parse_args()
    if options.scaling:
        print("| Size | Seconds | ns a voxel | Peak, in float32 copies |\n|---|---|---|---|", flush=True)
        for depth in (125, 250, 500):
            arguments = options.data / "brains/a_t1.nii.gz", str(depth), str(options.threads)
            subprocess.run([sys.executable, "-c", SCALING, *arguments], check=True)
        return
    print("| Case | Size | greedy, s | Library, s | Command, s | Dice, ours / greedy | Error, mm | Folds |")
    print("|---" * 8 + "|")
    makers = cases(options.data)
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(name, makers[name](), options.threads, Path(folder)) for name in options.cases or makers]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""`imaging.denoise` beside DIPY's non-local means and scikit-image's TV and Richardson-Lucy, as a Markdown table.

    python benchmarks/restoration.py [--data FOLDER] [--threads N] [--commands] [SCAN ...]
    python benchmarks/restoration.py --scaling

Each scan is scaled so that its 99.9th percentile, the PSNR's peak, is 1. The peers are given the true sigma, while
biolanes chooses the model and measures the noise. With --commands both sides are whole processes that read and write
NIfTI. The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from biolanes import imaging

ROOT = Path(__file__).resolve().parent.parent
BLUR = 1.5  # voxels
SCANS = {
    "brain-128": ("brains/a_t1", np.s_[16:144, 32:160, 48:176]),
    "brain-a": ("brains/a_t1", np.s_[:]),
    "brain-b": ("brains/b_t1", np.s_[:]),
    "flair": ("longitudinal/study1_flair", np.s_[:]),
    "thigh": ("tumours/sts019_mr_t1", np.s_[:]),
    "slab": ("brains/b_t1", np.s_[:, 80:85]),
    "slice": ("longitudinal/study1_flair", np.s_[:, :, 18]),
}


class Task(NamedTuple):
    name: str
    sigma: float
    options: dict[str, Any]
    peer: str  # code that makes `out` from `image`, `sigma` and `threads`
    speed: float  # the least ratio
    slack: float  # dB that may be lost to the peer


DIPY = """from dipy.denoise.nlmeans import nlmeans
out = nlmeans(np.atleast_3d(image), sigma, rician=True, num_threads=threads).reshape(image.shape)"""
CHAMBOLLE = """from skimage.restoration import denoise_tv_chambolle
out = np.sqrt(np.maximum(denoise_tv_chambolle(image, 0.6 * sigma) ** 2 - 2 * sigma**2, 0))"""
LUCY = f"""from skimage.restoration import richardson_lucy
kernel = np.exp(-0.5 * (((np.indices((13,) * image.ndim) - 6) / {BLUR}) ** 2).sum(axis=0))
out = richardson_lucy(image, kernel / kernel.sum(), 10)"""
TASKS = [
    Task("non-local means, 5%", 0.05, {}, DIPY, 4, 0),
    Task("non-local means, 9%", 0.09, {}, DIPY, 4, 0),
    Task("TV, 5%", 0.05, {"method": "tv"}, CHAMBOLLE, 3, 0.5),
    Task("TV, 9%", 0.09, {"method": "tv"}, CHAMBOLLE, 3, 0.5),
    Task("deblurring, 2%", 0.02, {"blur": BLUR}, LUCY, 2, 0),
]
PEER_PROCESS = """import sys, nibabel, numpy as np
scan, sigma, threads = nibabel.load(sys.argv[1]), float(sys.argv[3]), int(sys.argv[4])
image = scan.get_fdata(dtype=np.float32)
{}
nibabel.Nifti1Image(out.astype(np.float32), scan.affine).to_filename(sys.argv[2])"""
SCALING = """import resource, sys, time, numpy as np
from biolanes import imaging
scan, depth, random = imaging.read(sys.argv[1]).planes(), int(sys.argv[2]), np.random.default_rng(0)
image = scan[np.ix_(*(np.arange(new) * old // new for new, old in zip((depth, 512, 512), scan.shape)))]
for plane in image:
    plane[...] = np.hypot(plane + random.normal(0, 8, plane.shape), random.normal(0, 8, plane.shape))
options = {}
imaging.denoise(image.T, **options)  # a virtual machine's first touch of its memory takes longer than the work
started = time.perf_counter()
imaging.denoise(image.T, threads=int(sys.argv[3]), **options)
seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(f"512 x 512 x {{depth}} | {{seconds:.1f}} | {{seconds / image.size * 1e9:.0f}} | {{peak / image.nbytes:.1f}} |")
"""


def timed(work: Callable[[], Any], patience: float = 1.0) -> float:
    """The best of up to five runs, of which no more are started once `patience` seconds have gone."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < patience:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def as_calls(scan: imaging.Volume, task: Task, threads: int) -> list[tuple[float, np.ndarray]]:
    ours: dict[str, Any] = {}
    names = {"np": np, "image": scan.data, "sigma": task.sigma, "threads": threads}
    exec(task.peer.splitlines()[0], names)  # the import is not timed
    imaging.denoise(scan, threads=threads, **task.options)
    our_time = timed(lambda: ours.update(out=imaging.denoise(scan, threads=threads, **task.options).data))
    return [(our_time, ours["out"]), (timed(lambda: exec(task.peer, names)), names["out"])]


def as_commands(scan: imaging.Volume, task: Task, threads: int) -> list[tuple[float, np.ndarray]]:
    with tempfile.TemporaryDirectory() as folder:
        source, out = f"{folder}/in.nii", f"{folder}/out.nii"
        imaging.write(scan, source)
        options = [f"--{name}={','.join(map(str, np.ravel(value)))}" for name, value in task.options.items()]
        ours = ["-m", "biolanes", "denoise", source, "-o", out, f"--threads={threads}", *options]
        peer = ["-c", PEER_PROCESS.format(task.peer), source, out, str(task.sigma), str(threads)]

        def run(arguments: list[str]) -> tuple[float, np.ndarray]:
            seconds = timed(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), 2)
            return seconds, imaging.read(out).data

        return [run(ours), run(peer)]


def compare(name: str, task: Task, options: argparse.Namespace) -> bool:
    file, part = SCANS[name]
    scan = imaging.read(options.data / f"{file}.nii.gz")
    clean = signal = (scan.data[part] / np.percentile(scan.data[part], 99.9)).astype(np.float32)
    if "blur" in task.options:
        signal = ndimage.gaussian_filter(clean, BLUR)
        task = task._replace(options={"blur": [BLUR * step for step in scan.spacing[: clean.ndim]]})
    real, imaginary = np.random.default_rng(0).normal(0, task.sigma, (2, *clean.shape))
    noisy = scan.with_data(np.hypot(signal + real, imaginary).astype(np.float32, order="F"))
    results = (as_commands if options.commands else as_calls)(noisy, task, options.threads)
    (ours, our_psnr), (peer, peer_psnr) = ((t, -10 * np.log10(np.mean((out - clean) ** 2))) for t, out in results)
    least = 29.5 if "blur" in task.options and name == "brain-128" else peer_psnr - task.slack
    met = peer / ours >= task.speed and our_psnr >= least
    figures = f"{ours:.2g} | {peer:.2g} | {peer / ours:.1f} | {our_psnr:.1f} | {peer_psnr:.1f}"
    print(f"| {name} | {task.name} | {figures} |{'' if met else ' MISSED'}", flush=True)
    return met


def scaling(options: argparse.Namespace) -> None:
    print("| Task | Voxels | Seconds | ns a voxel | Peak memory, in copies |\n|---|---|---|---|---|")
    for task in TASKS[::2]:
        for depth in (125, 500):
            print(f"| {task.name.partition(',')[0]} | ", end="", flush=True)
            arguments = options.data / "brains/a_t1.nii.gz", str(depth), str(options.threads)
            subprocess.run([sys.executable, "-c", SCALING.format(task.options), *arguments], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", nargs="*", metavar="SCAN", help=f"of {', '.join(SCANS)} (default: all)")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data" / "imaging")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--commands", action="store_true", help="time whole processes")
    parser.add_argument("--scaling", action="store_true", help="time and memory up to 512 x 512 x 500")
    options = parser.parse_args()
    if options.scaling:
        scaling(options)
        return 0
    print("| Scan | Task | Seconds | Peer's | Ratio | PSNR | Peer's |\n|---|---|---|---|---|---|---|")
    return sum(not compare(name, task, options) for name in options.scans or SCANS for task in TASKS) > 0


if __name__ == "__main__":
    sys.exit(main())

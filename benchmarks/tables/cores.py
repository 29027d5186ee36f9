"""Denoising, registration, CT and `markov` on many cores, which are emulated as in `scaling`.

Each figure is of one library call, in a process that has made a small one before. As a script, this file times a group
of calls on each number of threads that it is given.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from biolanes import imaging, markov

CONE = {"beam": "cone", "source_distance": 600, "detector_distance": 0, "pixel_size": 1}
SIDE = 256
TARGET = 10
MOST_SLOWDOWN = 1.1
Call = Callable[[int, int], np.ndarray]
"""It takes the threads, and the stride by which to thin its inputs."""


def make_inputs(folder: Path, seed: int) -> None:
    """A noisy ball, and its projections."""
    random = np.random.default_rng(seed)
    squares = np.square(np.linspace(-1, 1, SIDE, dtype=np.float32))
    in_plane = squares[:, None] + squares
    ball = np.float32(100) * (squares[:, None, None] + in_plane < 0.6)
    np.save(folder / "volume", ball + 10 * random.standard_normal(ball.shape, np.float32))
    chords = np.sqrt(np.maximum(0.6 - in_plane, 0))
    np.save(folder / "views", chords + 0.01 * random.standard_normal((180, SIDE, SIDE), np.float32))


def save_enlarged(scan: imaging.Volume, path: Path) -> None:
    from scipy import ndimage

    steps = np.subtract(scan.shape, 1) / (SIDE - 1)
    planes = ndimage.affine_transform(scan.planes(), steps[::-1], output_shape=(SIDE,) * 3, order=1)
    np.savez(path, planes=planes, affine=scan.affine * [*steps, 1])


def denoise(method: str, volume: np.ndarray, threads: int, stride: int) -> np.ndarray:
    return imaging.denoise(volume[::stride, ::stride, ::stride], method=method, threads=threads).data


def reconstruct(method: str, views: np.ndarray, threads: int, stride: int) -> np.ndarray:
    views = views[::stride, ::stride, ::stride]
    return imaging.reconstruct_ct(
        views, arc=360, method=method, threads=threads, axis=(views.shape[2] - 1) / 2, **CONE
    ).data


def register(scans: list[dict[str, np.ndarray]], threads: int, stride: int) -> np.ndarray:
    thinned = (
        imaging.Volume(scan["planes"][::stride, ::stride, ::stride].T, scan["affine"] * [*[stride] * 3, 1])
        for scan in scans
    )
    return imaging.register(*thinned, threads=threads).field


def large_calls(folder: Path) -> dict[str, Call]:
    volume, views = (np.load(folder / f"{name}.npy") for name in ("volume", "views"))
    return {
        "`denoise`, 256³, non-local means": partial(denoise, "nlm", volume),
        "`denoise`, 256³, total variation": partial(denoise, "tv", volume),
        "`register`, two brains at 256³": partial(register, [dict(np.load(folder / f"{name}.npz")) for name in "ab"]),
        "Cone, `fdk`, 256³ from 180 views": partial(reconstruct, "fdk", views),
        "Cone, `sart-tv`, 128³ from 60 views": partial(reconstruct, "sart-tv", views[::3, ::2, ::2].copy()),
    }


def small_calls(folder: Path) -> dict[str, Call]:
    volume, views = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("volume", "views"))
    volume = np.array(volume[::4, ::4, ::4])
    return {
        "`denoise`, 64³, non-local means": partial(denoise, "nlm", volume),
        "`denoise`, 64³, total variation": partial(denoise, "tv", volume),
        "Cone, `fdk`, 64³ from 30 views": partial(reconstruct, "fdk", np.array(views[::6, ::4, ::4])),
    }


def markov_calls(folder: Path) -> dict[str, Call]:
    random = np.random.default_rng(1)
    start = np.full(8, 1 / 8)
    transitions = 0.8 * np.eye(8) + 0.2 * random.dirichlet(np.ones(8), 8)
    emissions = random.dirichlet(np.ones(20), 8)
    symbols = random.integers(20, size=(30_000, 1000), dtype=np.uint8)
    normal = markov.Gaussian(random.normal(0, 2, (8, 6)), np.ones((8, 6)))
    features = normal.draw(random.integers(8, size=400_000).repeat(10), random).reshape(-1, 500, 6)

    def viterbi(threads: int, stride: int) -> np.ndarray:
        return markov.viterbi(start, transitions, emissions, symbols[::stride], threads=threads)[0][..., None]

    def forward(threads: int, stride: int) -> np.ndarray:
        return np.atleast_3d(markov.forward(start, transitions, emissions, symbols[::stride], threads=threads))

    def train(threads: int, stride: int) -> np.ndarray:
        fit = markov.baum_welch(start, transitions, normal, features[::stride], iterations=4, threads=threads)
        return fit.emissions.means[..., None]

    return {
        "`viterbi`, 30,000 x 1,000 steps": viterbi,
        "`forward`, the same": forward,
        "Gaussian `baum_welch`, 8,000 x 500 steps of 6 features, 4 iterations": train,
    }


def timed(call: Call, threads: int) -> tuple[float, str]:
    """The seconds, less the emulator's stretch, and a digest of the result."""
    started = time.perf_counter()
    result = call(threads, 1)
    seconds = (time.perf_counter() - started) / float(os.environ.get("STRETCH", 1))
    return seconds, hashlib.sha256(result[::3, ::3, ::3].tobytes()).hexdigest()


def time_calls(folder: Path, group: str, counts: list[int]) -> dict[str, list[tuple[float, str]]]:
    """A small call's time is the best of three, in which the numbers of threads take turns."""
    found = {}
    for name, call in {"large": large_calls, "small": small_calls, "markov": markov_calls}[group](folder).items():
        call(1, 2 if group == "small" else 8)
        rounds = [[timed(call, threads) for threads in counts] for _ in range(3 if group == "small" else 1)]
        found[name] = [min(runs) for runs in zip(*rounds, strict=True)]
    return found


if __name__ == "__main__":
    print(json.dumps(time_calls(Path(sys.argv[1]), sys.argv[2], list(map(int, sys.argv[3:])))))
else:
    from harness import DIFFERS, Rows, Setting, checked, cores_awake, table

    def in_process(setting: Setting, group: str, *counts: int, emulated: bool = True) -> Any:
        emulator = [setting.folder.parent / "tools" / "many-cores", "32"] if emulated else []
        script = [sys.executable, "-P", __file__, setting.scratch, group, *map(str, counts)]
        with cores_awake() if emulated else nullcontext():
            return json.loads(subprocess.check_output([*emulator, *script]))

    def gains(setting: Setting, group: str) -> Rows:
        on_one = in_process(setting, group, 1, emulated=False)
        for name, [(seconds, digest)] in in_process(setting, group, 32).items():
            [(alone, expected)] = on_one[name]
            gain = alone / seconds
            verdict = checked(f"{gain:.1f}x", gain >= TARGET, f"{TARGET}x") if digest == expected else DIFFERS
            yield [name, f"{alone:.2f}", f"{seconds:.3f}", verdict]

    @table("Library call | One real core (s) | 32 emulated cores (s) | Emulated gain")
    def restoration(setting: Setting) -> Rows:
        make_inputs(setting.scratch, setting.seed)
        for name in "ab":
            save_enlarged(imaging.read(setting.data(f"imaging/brains/{name}_t1.nii.gz")), setting.scratch / name)
        return gains(setting, "large")

    @table("Library call, with 8 states | One real core (s) | 32 emulated cores (s) | Emulated gain")
    def sequences(setting: Setting) -> Rows:
        return gains(setting, "markov")

    @table("Emulated ms, by threads | 1 | 4 | 16 | 128 | 128 over the best")
    def small_jobs(setting: Setting) -> Rows:
        """These jobs start fewer than 32 threads whatever they are allowed, so 32 cores stand for 128."""
        make_inputs(setting.scratch, setting.seed)
        for name, runs in in_process(setting, "small", 1, 4, 16, 128).items():
            times, digests = zip(*runs, strict=True)
            ratio = times[-1] / min(times)
            verdict = checked(f"{ratio:.2f}", ratio <= MOST_SLOWDOWN, str(MOST_SLOWDOWN))
            yield [name, *(f"{1000 * seconds:.1f}" for seconds in times), DIFFERS if len(set(digests)) > 1 else verdict]

"""Denoising and CT on many cores, which are emulated as in `scaling`.

Each figure is of one library call, in a process that has made a small one before. As a script, this file times the
calls on the number of threads that it is given.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from biolanes import imaging

CONE = {"beam": "cone", "source_distance": 600, "detector_distance": 0, "pixel_size": 1}
TARGET = 10


def inputs(folder: Path, seed: int) -> None:
    """A noisy ball, and its projections."""
    random = np.random.default_rng(seed)
    squares = np.square(np.linspace(-1, 1, 256, dtype=np.float32))
    in_plane = squares[:, None] + squares
    ball = np.float32(100) * (squares[:, None, None] + in_plane < 0.6)
    np.save(folder / "volume", ball + 10 * random.standard_normal(ball.shape, np.float32))
    chords = np.sqrt(np.maximum(0.6 - in_plane, 0))
    np.save(folder / "views", chords + 0.01 * random.standard_normal((180, 256, 256), np.float32))


def time_calls(folder: Path, threads: int) -> dict[str, tuple[float, str]]:
    volume, views = (np.load(folder / f"{name}.npy") for name in ("volume", "views"))

    def reconstruct(method: str, data: np.ndarray, threads: int) -> imaging.Volume:
        return imaging.reconstruct_ct(
            data, arc=360, method=method, threads=threads, axis=data.shape[2] / 2 - 0.5, **CONE
        )

    calls = {
        "`denoise`, 256³, non-local means": (partial(imaging.denoise, method="nlm"), volume),
        "`denoise`, 256³, total variation": (partial(imaging.denoise, method="tv"), volume),
        "Cone, `fdk`, 256³ from 180 views": (partial(reconstruct, "fdk"), views),
        "Cone, `sart-tv`, 128³ from 60 views": (partial(reconstruct, "sart-tv"), views[::3, ::2, ::2].copy()),
    }
    found = {}
    for name, (call, data) in calls.items():
        call(data[::16, ::8, ::8].copy(), threads=1)
        started = time.perf_counter()
        result = call(data, threads=threads)
        seconds = (time.perf_counter() - started) / float(os.environ.get("STRETCH", 1))
        found[name] = seconds, hashlib.sha256(result.data[::3, ::3].tobytes()).hexdigest()
    return found


if __name__ == "__main__":
    print(json.dumps(time_calls(Path(sys.argv[1]), int(sys.argv[2]))))
else:
    from harness import DIFFERS, Rows, Setting, checked, table

    @table("Library call | One real core (s) | 32 emulated cores (s) | Emulated gain")
    def restoration(setting: Setting) -> Rows:
        inputs(setting.scratch, setting.seed)
        script = [sys.executable, "-P", __file__, setting.scratch]
        emulator = setting.folder.parent / "tools" / "many-cores"
        alone = json.loads(subprocess.check_output([*script, "1"]))
        shared = json.loads(subprocess.check_output([emulator, "32", *script, "32"]))
        for name, (seconds, digest) in shared.items():
            gain = alone[name][0] / seconds
            verdict = checked(f"{gain:.1f}x", gain >= TARGET, f"{TARGET}x") if digest == alone[name][1] else DIFFERS
            yield [name, f"{alone[name][0]:.2f}", f"{seconds:.3f}", verdict]

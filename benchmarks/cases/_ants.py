"""Runs ANTsPy with its defaults, on one thread, in the Python that the variable BENCHMARK_ANTS names.

It pins old versions of NumPy and SciPy, so it needs an environment of its own. There this file runs as a script, and
prints the CPU seconds of the call alone.
"""

import os
import subprocess
import sys
import time
from pathlib import Path


def run(job: str, folder: Path) -> float:
    """The job "register" aligns moving.nii with fixed.nii, and "realign" takes series.nii. The results go there too."""
    environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1", "ANTS_RANDOM_SEED": "1"}
    command = [os.environ["BENCHMARK_ANTS"], "-P", __file__, job]
    return float(subprocess.check_output(command, cwd=folder, env=environment).split()[-1])


def _register() -> float:
    import ants

    fixed = ants.image_read("fixed.nii")
    moving = ants.image_read("moving.nii")
    started = time.process_time()
    ants.registration(fixed, moving, "SyN", outprefix="ants")
    return time.process_time() - started


def _realign() -> float:
    import ants

    series = ants.image_read("series.nii")
    started = time.process_time()
    found = ants.motion_correction(series, ants.slice_image(series, 3, 0))
    seconds = time.process_time() - started
    for frame, (path,) in enumerate(found["motion_parameters"]):
        Path(f"frame{frame}.mat").write_bytes(Path(path).read_bytes())
    return seconds


if __name__ == "__main__":
    print({"register": _register, "realign": _realign}[sys.argv[1]]())

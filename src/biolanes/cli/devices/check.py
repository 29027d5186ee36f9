"""`biolanes devices --check`: runs each toolkit on the CPU and on a GPU, and compares their results and times.

A job starts at the least size that fills the GPU, and grows for as long as its share of the time allows.
"""

import platform
import tempfile
import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from biolanes import InputError, InputWarning, __version__, flow, lanes
from biolanes.cli.devices.jobs import JOBS, Job, Scale, Trial
from biolanes.lanes.ledger import Traffic

_GROWTH = 4
_ROW = "{:<18} {:<24} {:>8} {:>8} {:>7} {:>8} {:>7} {:>8} {:>8}  {}"
_HEADING = _ROW.format("Job", "Size", "CPU s", "GPU s", "Gain", "Launches", "Warps", "MB up", "MB down", "Result")
_NOTES = """
CPU s has all the threads, and GPU s those and the GPU. Warps is the median launch's, and {least:,} fill this GPU.
Where the results are not equal, their largest difference is given as a share of their largest value."""


class Run(NamedTuple):
    """A trial on one side."""

    seconds: float
    answer: Sequence[Any]
    traffic: Traffic


class Outcome(NamedTuple):
    size: str
    cpu: Run
    gpu: Run
    difference: float

    def fault(self, job: Job) -> str | None:
        if not self.difference <= job.tolerance:
            return f"DIFFERS by {self.difference:.1g}"
        if not self.gpu.traffic.launches:
            return f"THE GPU WAS NOT USED: {'; '.join(self.gpu.traffic.reasons) or 'no step runs there'}"
        return None


def check(device: str, seconds: float, only: Sequence[str]) -> None:
    """Print the report. Raises `InputError` if a job fails, or there is no such GPU."""
    jobs = [job for job in JOBS if not only or job.name.startswith(tuple(only))]
    if not jobs:
        raise InputError(f"--only takes the start of a job's name: {', '.join(job.name for job in JOBS)}")
    with flow.Runtime(device=device):
        least = flow.least_items()
    if not least:
        raise InputError(f"--check needs a GPU, as in --device cuda:0, not {device!r}")
    print(*_versions(), "", _HEADING, sep="\n", flush=True)
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # about inputs that the user did not give
        failed = [job.name for job in jobs if not _report(job, device, least, seconds / len(jobs))]
    print(_NOTES.format(least=least))
    if failed:
        raise InputError(f"{len(failed)} of {len(jobs)} jobs failed on {device}: {', '.join(failed)}")
    print(f"Each job that was run gives the CPU's result on {device}.")


def _versions() -> list[str]:
    found = [f"biolanes {__version__}", f"Python {platform.python_version()}"]
    for name in ("numpy", "numba", *metadata.packages_distributions().get("cupy", ())):
        found.append(f"{name} {metadata.version(name)}")
    driver = Path("/proc/driver/nvidia/version")
    return [", ".join(found), *(driver.read_text().splitlines()[:1] if driver.exists() else ())]


def _report(job: Job, device: str, least: int, seconds: float) -> bool:
    """Print the row of one job, and return whether it passed."""
    try:
        outcome = _largest_outcome(job, device, least, seconds)
    except ModuleNotFoundError as error:
        print(f"{job.name:<18} skipped: {error.name} is not installed", flush=True)
        return True
    except Exception as error:
        print(f"{job.name:<18} FAILED: {type(error).__name__}: {error}", flush=True)
        return False
    _, cpu, gpu, difference = outcome
    warps = [count for _, count in gpu.traffic.launches]
    cells = (
        *(f"{run.seconds:.3f}" for run in (cpu, gpu)),
        f"{cpu.seconds / gpu.seconds:.2f}x",
        f"{len(warps):,}",
        f"{np.median(warps or 0):,.0f}",
        *(f"{size / 1e6:,.2f}" for size in (gpu.traffic.bytes_up, gpu.traffic.bytes_down)),
    )
    verdict = outcome.fault(job) or (f"within {difference:.1g}" if difference else "equal")
    print(_ROW.format(job.name, outcome.size, *cells, verdict), flush=True)
    return outcome.fault(job) is None


def _largest_outcome(job: Job, device: str, least: int, seconds: float) -> Outcome:
    """The outcome at the largest size that there is time for, or at the first that fails."""
    factor = 1
    while True:
        with tempfile.TemporaryDirectory() as folder:
            started = perf_counter()
            trial = job.prepare(Scale(factor, least * 5 // 4, Path(folder)))
            preparing = perf_counter() - started
            cpu = _timed(trial, "cpu")
            gpu = _timed(trial, device)
        outcome = Outcome(trial.size, cpu, gpu, difference_between(cpu.answer, gpu.answer))
        # The first size is the one that waits for the compiler, which says nothing of the next size's time.
        taken = 2 * (cpu.seconds + gpu.seconds) + (preparing if factor > 1 else 0)
        seconds -= taken
        factor *= _GROWTH
        if outcome.fault(job) or factor > job.largest_factor or _GROWTH * taken > seconds:
            return outcome


def _timed(trial: Trial, device: str) -> Run:
    """The second of two runs, since the first may compile and load kernels."""
    trial.run(device)
    with lanes.traffic() as traffic:
        started = perf_counter()
        answer = trial.run(device)
        return Run(perf_counter() - started, answer, traffic)


def difference_between(wanted: Sequence[Any], found: Sequence[Any]) -> float:
    """The largest difference between two answers, as a share of its array's largest magnitude. NaN is a failure."""
    differences = [0.0]
    for first, second in zip(map(np.asarray, wanted), map(np.asarray, found), strict=True):
        if np.array_equal(first, second, equal_nan=first.dtype.kind == "f"):
            continue
        if first.shape != second.shape or first.dtype.kind not in "iuf":
            return np.inf
        differences.append(np.abs(first - second.astype(float)).max() / (np.abs(first).max() or 1))
    return float(np.max(differences))

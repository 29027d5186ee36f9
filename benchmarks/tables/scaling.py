"""The protein commands on many cores, which are emulated.

The emulator, ../shared/tools/many-cores, slows every thread by one factor until all fit on this machine. It shows
serial work, the GIL, imbalance and overhead, but not memory bandwidth, NUMA or the disk. Every figure is of a whole
process, and each output is checked against that of one thread.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cases._hmmer import DATABASE, KINASE, content
from cases.building import Families
from harness import BIOLANES, DIFFERS, Cost, Rows, Setting, checked, measure, table

_SAMPLING_SECONDS = 2
ALPHAFOLD = "--noali --F1 0.0005 --F2 5e-05 --F3 5e-07 -N 1 -E 0.0001 --incE 0.0001 --seq_limit 10000"


class Job(NamedTuple):
    """A command's words after its name and threads, given the inputs and the folder of its outputs."""

    command: str
    shape: str
    targets: dict[int, float]  # the least gain on one thread, by the number of cores
    words: Callable[[Families, Path], Sequence[object]]


def reports(folder: Path) -> list[object]:
    return ["-o", folder / "text", "--tblout", folder / "hits", "--domtblout", folder / "domains"]


def two_gigabytes(inputs: Families) -> Path:
    """The database 176 times over, under other names."""
    path = inputs.setting.scratch / "large.fa"
    if not path.exists():
        text = inputs.real(DATABASE)().read_bytes()
        with path.open("wb") as file:
            file.writelines(text.replace(b"\n>", b"\n>%d" % copy) for copy in range(176))
    return path


def one_query(inputs: Families, folder: Path) -> list[object]:
    query = inputs.made("query.fa", lambda random: [next(p for p in inputs.proteins(random, 99) if 300 < len(p) < 400)])
    return ["-o", os.devnull, "-A", folder / "alignment", *ALPHAFOLD.split(), query(), two_gigabytes(inputs)]


JOBS = [
    Job(
        "hmmsearch",
        "1,000 models x 20,000 proteins",
        {32: 20, 64: 32},
        lambda inputs, out: [*reports(out), inputs.library(1000, "text"), inputs.real(DATABASE)()],
    ),
    Job(
        "hmmscan",
        "4,000 pressed models x 5,000 proteins",
        {32: 20, 64: 32},
        lambda inputs, out: [*reports(out), inputs.library(4000), inputs.drawn(5000)()],
    ),
    Job("jackhmmer", "one query x 2 GB, with AlphaFold's options", {16: 10}, one_query),
    Job(
        "phmmer",
        "300 queries x 20,000 proteins",
        {32: 16},
        lambda inputs, out: [*reports(out), inputs.drawn(300)(), inputs.real(DATABASE)()],
    ),
    Job(
        "jackhmmer",
        "80 queries x 20,000 proteins",
        {32: 16},
        lambda inputs, out: [*reports(out), inputs.drawn(80)(), inputs.real(DATABASE)()],
    ),
    Job(
        "hmmalign",
        "100,000 kinases",
        {32: 16},
        lambda inputs, out: ["-o", out / "alignment", inputs.real(KINASE)(), inputs.drawn(100_000, "kinases")()],
    ),
    Job(
        "hmmbuild",
        "Pfam seeds 200 times over",
        {32: 16},
        lambda inputs, out: ["-o", out / "summary", out / "models", inputs.seeds(200)],
    ),
]


def emulated(setting: Setting, cores: int, command: Sequence[object]) -> Cost:
    """The seconds that a command would take on so many cores, and the most memory that its processes were seen with."""
    emulator = setting.folder.parent / "tools" / "many-cores"
    words = [str(word) for word in (emulator, cores, *command)]
    peak = 0.0
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                said = process.communicate(timeout=_SAMPLING_SECONDS)[1]
            peak = max(peak, megabytes_below(process.pid))
    if process.returncode:
        raise ChildProcessError(said)
    return Cost(float(re.findall(r"([\d.]+) s on \d+ emulated cores", said)[-1]), peak)


def megabytes_below(parent: int) -> float:
    """The memory of a process's descendants. A shared page counts once, and a mapped file not at all."""
    total = 0.0
    with suppress(OSError):
        for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
            own = re.findall(r"Pss_Anon: +(\d+)", Path(f"/proc/{child}/smaps_rollup").read_text())
            total += sum(map(int, own)) / 1024 + megabytes_below(int(child))
    return total


def timed(inputs: Families, job: Job, cores: int) -> tuple[Cost, str]:
    """The cost on one real core or on more emulated ones, and a digest of the outputs."""
    folder = inputs.setting.scratch / "outputs"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    command = [BIOLANES, job.command, "--cpu", cores, *job.words(inputs, folder)]
    cost = measure(command) if cores == 1 else emulated(inputs.setting, cores, command)
    return cost, hashlib.sha256(b"".join(map(content, sorted(folder.iterdir())))).hexdigest()


def row(job: Job, cores: int, alone: tuple[Cost, str], shared: tuple[Cost, str]) -> list[object]:
    seconds, megabytes = shared[0]
    gain = alone[0].seconds / seconds
    verdict = checked(f"{gain:.1f}x", gain >= job.targets[cores], f"{job.targets[cores]}x")
    allowed = 200 + 25 * cores
    cells = [f"{job.command}, {job.shape}", f"{alone[0].seconds:.1f}", cores, f"{seconds:.2f}"]
    memory = checked(f"{megabytes:.0f}", megabytes <= allowed or job.command in ("hmmalign", "hmmbuild"), str(allowed))
    return [*cells, verdict if shared[1] == alone[1] else DIFFERS, memory]


@table("Job | One real core (s) | Emulated cores | Emulated (s) | Emulated gain | Memory (MB)")
def protein(setting: Setting) -> Rows:
    inputs = Families(setting)
    for job in JOBS:
        alone = timed(inputs, job, 1)
        for cores in job.targets:
            yield row(job, cores, alone, timed(inputs, job, cores))

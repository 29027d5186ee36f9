"""The protein commands and `compare` on many cores, which are emulated.

The emulator, ../shared/tools/many-cores, slows every thread by one factor until all fit on this machine. It shows
serial work, the GIL, imbalance and overhead, but not memory bandwidth, NUMA or the disk. Each output is checked against
that of one thread. A row takes a minute or more, so `--only TEXT` chooses rows, and `--write` then keeps the others.
`--large` adds the peers, under the same emulator.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cases import hmmscan, hmmsearch
from cases._hmmer import DATABASE, KINASE, MANY, content, hits_in, hmmer
from cases.building import Families
from harness import BIOLANES, DIFFERS, Cost, Rows, Setting, checked, cores_awake, measure, table, with_bytecode

_SAMPLING_SECONDS = 2
ALPHAFOLD = "--noali --F1 0.0005 --F2 5e-05 --F3 5e-07 -N 1 -E 0.0001 --incE 0.0001"
COPIES = 176  # of the database, in 2 GB
SAMPLED_COPIES = 16

Words = Sequence[object]


class Peer(NamedTuple):
    """`seconds` gets the inputs, the job's words and the cores. It gives None if the peer's answer differs."""

    name: str
    target: float
    seconds: Callable[[Families, Words, int], float | None]


class Job(NamedTuple):
    """A command's words after its name and threads, given the inputs and the folder of its outputs."""

    command: str
    shape: str
    targets: dict[int, float]  # the least gain on one thread, by the number of cores
    words: Callable[[Families, Path], Words]
    peer: Peer | None = None
    is_search: bool = True  # whose memory has a target


def outputs(setting: Setting) -> Path:
    return setting.scratch / "outputs"


def reports(folder: Path) -> list[object]:
    return ["-o", folder / "text", "--tblout", folder / "hits", "--domtblout", folder / "domains"]


def repeated(inputs: Families, name: str, times: int) -> Path:
    """A real file so many times over. Sequences get other names."""
    path = inputs.setting.scratch / f"{times}x{Path(name).name}"
    if not path.exists():
        text = inputs.real(name)().read_bytes()
        with path.open("wb") as file:
            file.writelines(text.replace(b"\n>", b"\n>%d" % copy) for copy in range(times))
    return path


def one_query(inputs: Families, folder: Path, copies: int = COPIES) -> list[object]:
    query = inputs.made("query.fa", lambda random: [next(p for p in inputs.proteins(random, 99) if 300 < len(p) < 400)])
    options = "-o", os.devnull, "-A", folder / "alignment", *ALPHAFOLD.split()
    return [*options, query(), repeated(inputs, DATABASE, copies)]


def pyhmmer(script: str, ending: str) -> Peer:
    """It writes tables but no text, and its hits must be those of the run of biolanes before it."""

    def seconds(inputs: Families, words: Words, cores: int) -> float | None:
        setting = inputs.setting
        result = setting.scratch / "pyhmmer"
        cost = emulated(setting, cores, [sys.executable, "-c", script, *words[-2:], cores, result])
        return cost.seconds if hits_in(Path(f"{result}{ending}")) == hits_in(outputs(setting) / "domains") else None

    return Peer("pyhmmer", 5, seconds)


def jackhmmer_seconds(inputs: Families, words: Words, cores: int) -> float | None:
    """The better of a few threads and of all. Its one reader makes its time that of a part of the file, scaled up."""
    setting = inputs.setting
    ours, theirs = (one_query(inputs, folder, SAMPLED_COPIES) for folder in (outputs(setting), setting.scratch))
    measure([BIOLANES, "jackhmmer", *ours])
    best = min(emulated(setting, cores, [hmmer("jackhmmer"), "--cpu", cpu, *theirs]).seconds for cpu in (4, cores))
    agree = content(outputs(setting) / "alignment") == content(setting.scratch / "alignment")
    return best * COPIES / SAMPLED_COPIES if agree else None


JOBS = [
    Job(
        "hmmsearch",
        "895 models x 20,000 proteins",
        {32: 20, 64: 32},
        lambda inputs, out: [*reports(out), repeated(inputs, MANY, 5), inputs.real(DATABASE)()],
        pyhmmer(hmmsearch.PYHMMER, ".dom"),
    ),
    Job(
        "hmmscan",
        "4,000 pressed models x 7,000 proteins",
        {32: 20, 64: 32},
        lambda inputs, out: [*reports(out), inputs.library(4000), inputs.drawn(7000)()],
        pyhmmer(hmmscan.PYHMMER, ""),
    ),
    Job(
        "jackhmmer",
        "one query x 2 GB, with AlphaFold's options",
        {16: 10},
        lambda inputs, out: ["--seq_limit", 10_000, *one_query(inputs, out)],
        Peer("HMMER", 15, jackhmmer_seconds),
    ),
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
        is_search=False,
    ),
    Job(
        "hmmbuild",
        "Pfam seeds 250 times over",
        {32: 16},
        lambda inputs, out: ["-o", out / "summary", out / "models", inputs.seeds(250)],
        is_search=False,
    ),
]


def emulator(setting: Setting) -> Path:
    return setting.folder.parent / "tools" / "many-cores"


def emulated(setting: Setting, cores: int, command: Sequence[object]) -> Cost:
    """The seconds that a command would take on so many cores, and the most memory that its processes were seen with."""
    words = [str(word) for word in (emulator(setting), cores, *command)]
    peak = 0.0
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with cores_awake(), subprocess.Popen(words, env=with_bytecode(), **streams) as process:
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


def timed(inputs: Families, job: Job, cores: int, words: Words = ()) -> tuple[Cost, str]:
    """The cost on one real core or on more emulated ones, and a digest of the outputs."""
    folder = outputs(inputs.setting)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    command = [BIOLANES, job.command, "--cpu", cores, *(words or job.words(inputs, folder))]
    cost = measure(command) if cores == 1 else emulated(inputs.setting, cores, command)
    return cost, hashlib.sha256(b"".join(map(content, sorted(folder.iterdir())))).hexdigest()


def gain_of(gain: float, target: float, agree: bool) -> str:
    return checked(f"{gain:.1f}x", gain >= target, f"{target:g}x") if agree else DIFFERS


def memory_of(job: Job, cost: Cost, threads: int) -> str:
    allowed = 200 + 25 * threads
    return checked(f"{cost.megabytes:.0f}", cost.megabytes <= allowed or not job.is_search, str(allowed))


def beside_peer(inputs: Families, job: Job, words: Words, cores: int, ours: float) -> str:
    if job.peer is None or not inputs.setting.large:
        return "Not taken" if job.peer else ""
    theirs = job.peer.seconds(inputs, words, cores)
    return f"{gain_of(theirs / ours, job.peer.target, True)} {job.peer.name}" if theirs else DIFFERS


def prepare(toolkit: str) -> None:
    """Compile the kernels and the modules, so that no timed run does."""
    measure([BIOLANES, "warm", "--only", toolkit])
    measure(
        [sys.executable, "-c", "import biolanes, compileall; compileall.compile_dir(biolanes.__path__[0], quiet=2)"]
    )


@table("Job | One real core (s) | Emulated (s) | Emulated gain | Beside the peer | MB on one | MB on all")
def protein(setting: Setting) -> Rows:
    inputs = Families(setting)
    prepare("protein")
    for job in JOBS:
        names = {cores: f"{job.command}, {job.shape}, {cores} cores" for cores in job.targets}
        if not (wanted := [cores for cores, name in names.items() if setting.wants(name)]):
            continue
        words = job.words(inputs, outputs(setting))
        alone, expected = timed(inputs, job, 1, words)
        for cores in wanted:
            shared, found = timed(inputs, job, cores, words)
            gain = gain_of(alone.seconds / shared.seconds, job.targets[cores], found == expected)
            peer = beside_peer(inputs, job, words, cores, shared.seconds)
            memory = memory_of(job, alone, 1), memory_of(job, shared, cores)
            yield [names[cores], f"{alone.seconds:.1f}", f"{shared.seconds:.2f}", gain, peer, *memory]


COMPARE = """
import json, os, sys, time, warnings
from biolanes import pathology
warnings.simplefilter("ignore")
threads, *paths = sys.argv[1:]
pathology.compare(*paths[:2], threads=1)
started = time.perf_counter()
scores = pathology.compare(*paths[2:], threads=int(threads))
seconds = (time.perf_counter() - started) / float(os.environ.get("STRETCH", 1))
print(json.dumps([seconds, dict(scores)]))
"""


@table("Library call | One real core (s) | 32 emulated cores (s) | Emulated gain")
def pathology(setting: Setting) -> Rows:
    """Each is timed in a process that has made a small call before."""
    from cases.pathology import Bench

    bench = Bench(setting)
    prepare("pathology")
    for name, make, sizes, suffix, target in (
        ("`compare`, a million outlines a side, GeoParquet", bench.slide_files, (10_000, 1_000_000), "parquet", 10),
        ("A study of 5,120 pairs of 256² PNG masks", bench.folders, (2, 5120), "png", 20),
    ):
        if setting.wants(name):
            script = [sys.executable, "-c", COMPARE]
            paths = [path for size in sizes for path in make(size, suffix)]
            commands = [*script, "1", *paths], [emulator(setting), "32", *script, "32", *paths]
            alone, expected = json.loads(subprocess.check_output(commands[0], env=with_bytecode()))
            with cores_awake():
                shared, found = json.loads(subprocess.check_output(commands[1], env=with_bytecode()))
            yield [name, f"{alone:.1f}", f"{shared:.2f}", gain_of(alone / shared, target, found == expected)]

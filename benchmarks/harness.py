"""What the benchmarks share: the timing of calls and processes, and the cases and tables that the runner takes."""

import lzma
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT.parent / "shared" / "data"
BIOLANES = Path(sys.executable).with_name("biolanes")
MOST_RUNS = 300

# A child's peak memory starts from its parent's, so a small process stands between this one and the one measured.
_WATCHER = """
import os, sys, time
report, *words = sys.argv[1:]
os.set_inheritable(int(report), False)
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ), 0)
os.write(int(report), b"%f %d %d" % (time.perf_counter() - started, usage.ru_maxrss, status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def with_bytecode() -> dict[str, str]:
    """The environment of a timed process, in which Python keeps its compiled modules, as it does for users."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


@contextmanager
def cores_awake() -> Iterator[None]:
    """Spins on each core, below every other task. For runs under the emulator, whose threads mostly sleep.

    A virtual core that has halted is slow to start again, which doubled the emulated time of a serial job.
    """
    spin = "import os; os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))\nwhile True: pass"
    with ExitStack() as spinning:
        for core in os.sched_getaffinity(0):
            spinner = spinning.enter_context(subprocess.Popen([sys.executable, "-S", "-c", spin]))
            spinning.callback(spinner.kill)
            os.sched_setaffinity(spinner.pid, [core])
        yield


def measure(command: Sequence[object], output: Path | None = None, **variables: str) -> Cost:
    """Runs a whole process. Its standard output goes to `output`, or nowhere."""
    environment = with_bytecode() | variables
    words = [str(word) for word in command]
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    redirection = (os.POSIX_SPAWN_OPEN, 1, output or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    watcher = [sys.executable, "-S", "-c", _WATCHER, str(writing), *words]
    os.waitpid(os.posix_spawn(sys.executable, watcher, environment, file_actions=[redirection]), 0)
    os.close(writing)
    with open(reading, "rb") as report:
        seconds, peak, status = report.read().split() or (b"0", b"0", b"1")
    if int(status):
        raise ChildProcessError(f"failed: {' '.join(words)}")
    return Cost(float(seconds), int(peak) / (2**20 if sys.platform == "darwin" else 2**10))


@dataclass
class Process:
    """A contestant that is a whole process. Its answer is what `read` then returns, which is not timed."""

    command: Sequence[object]
    read: Callable[[], Any] = lambda: None
    output: Path | None = None  # for its standard output
    removes: Sequence[Path] = ()  # its results, deleted before each run: ext4 waits for the disk to replace a file


Contestant = Process | Callable[[], Any]


def run_once(contestant: Contestant) -> tuple[float, Callable[[], Any]]:
    """The seconds of one run, and a function that gives its answer."""
    if isinstance(contestant, Process):
        for path in (*contestant.removes, *filter(None, [contestant.output])):
            path.unlink(missing_ok=True)
        return measure(contestant.command, contestant.output).seconds, contestant.read
    started = time.perf_counter()
    answer = contestant()
    return time.perf_counter() - started, lambda: answer


def cpu_timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The CPU seconds of one call in this process, and its answer."""
    started = time.process_time()
    answer = call()
    return time.process_time() - started, answer


def race(contestants: Sequence[Contestant], seconds: float = 0.3, rounds: int = 1) -> list[tuple[float, Any]]:
    """Each contestant's best time and its answer.

    Each has an untimed run first, for its imports, its compiling and the system's cache of files. Then they take turns:
    `rounds` times, and on until `seconds` are spent.
    """

    def unfinished(past: list[float]) -> bool:
        return len(past) < rounds or (sum(past) < seconds and len(past) < MOST_RUNS)

    for contestant in contestants:
        run_once(contestant)
    times: list[list[float]] = [[] for _ in contestants]
    answers: list[Callable[[], Any]] = [lambda: None] * len(contestants)
    while waiting := [i for i, past in enumerate(times) if unfinished(past)]:
        for index in waiting:
            elapsed, answers[index] = run_once(contestants[index])
            times[index].append(elapsed)
    return [(min(past), answer()) for past, answer in zip(times, answers, strict=True)]


class Trial(NamedTuple):
    """One job for biolanes and for its peers. `agree` gets biolanes's answer, and that of each peer in turn."""

    ours: Contestant
    peers: Mapping[str, Contestant]
    agree: Callable[[Any, Any], bool]


DIFFERS = "**differs**"
"""A cell that holds bold text makes the run fail. This one stands for a wrong answer."""


class Outcome(NamedTuple):
    """The best seconds of biolanes and of each peer, and whether all their answers agree."""

    ours: float
    peers: dict[str, float]
    agree: bool

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def gain(self) -> float:
        return self.peers[self.fastest_peer] / self.ours

    def seconds(self) -> list[str]:
        """The cells for each peer, and then for biolanes."""
        return [f"{each:.3g}" for each in (*self.peers.values(), self.ours)]

    def verdict(self, least_gain: float = 0) -> str:
        """The cell for the gain on the fastest peer."""
        shown = f"{self.gain:,.{0 if self.gain >= 10 else 1}f}x"
        return checked(shown, self.gain >= least_gain, f"{least_gain:g}x") if self.agree else DIFFERS


def compete(trial: Trial, seconds: float = 0.3, rounds: int = 1) -> Outcome:
    (ours, answer), *others = race([trial.ours, *trial.peers.values()], seconds, rounds)
    peers = {name: theirs for name, (theirs, _) in zip(trial.peers, others, strict=True)}
    return Outcome(ours, peers, all(trial.agree(answer, other) for _, other in others))


def checked(figure: str, met: bool, target: str) -> str:
    """The cell for a figure that has a target."""
    return figure if met else f"{figure} (**target: {target}**)"


@cache
def instruction_set() -> str:
    """Asked of another process, so that this one has not imported NumPy when a part sets up its peers' threads."""
    ask = "from biolanes import lanes; print(lanes.current_target().name)"
    return subprocess.check_output([sys.executable, "-c", ask], text=True).strip()


class Case(NamedTuple):
    """A row of the survey. `prepare` makes the inputs, and is called only if the case is chosen."""

    feature: str
    shape: str
    interface: Literal["command", "library"]
    prepare: Callable[[], Trial]
    avx2: bool = False  # also run it held to AVX2


class Growth(NamedTuple):
    """`prepare(1)` is a process for a job of the usual size, and `prepare(10)` for one that is ten times as large."""

    feature: str
    shape: str
    prepare: Callable[[int], Process]


@dataclass
class Setting:
    """What each module of cases/ is given, in `def cases(setting) -> Iterator[Case | Growth]`, and each table."""

    scratch: Path
    folder: Path = DATA
    threads: int = 1
    seed: int = 0  # for every made input, so that another seed gives inputs that nothing was tuned on
    large: bool = False  # adds the cases whose peers take minutes
    rounds: int = 1  # the least number of timed runs behind a figure
    device: str = "auto"  # for biolanes, in the tables of work that a GPU can take
    only: Sequence[str] = ()  # texts that a row's name must hold, in the tables whose rows take minutes

    def wants(self, name: str) -> bool:
        return all(text.lower() in name.lower() for text in self.only)

    def data(self, name: str) -> Path:
        """A file of the data folder, such as "protein/hmm/Pkinase.hmm", unpacked if it is stored as .xz."""
        plain = self.folder / name
        copy = self.scratch / Path(name).name
        if plain.exists():
            return plain
        if not copy.exists():
            with lzma.open(f"{plain}.xz") as packed, copy.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        return copy


Rows = Iterable[Iterable[object]]


class Table(NamedTuple):
    """A table of the manual. `heading` has the columns' names with " | " between them."""

    heading: str
    rows: Callable[[Setting], Rows]
    draw: Callable[[list[Any]], bytes] | None = None  # makes an SVG chart of the rows, for docs/MODULE-TABLE.svg


def table(
    heading: str, draw: Callable[[list[Any]], bytes] | None = None
) -> Callable[[Callable[[Setting], Rows]], Table]:
    """Makes a table of a function in tables/ that yields its rows. The runner names it `module.function`."""
    return lambda rows: Table(heading, rows, draw)

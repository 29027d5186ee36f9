"""`biolanes run`: each call must behave as a process of its own would, whatever happens to the pool."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from biolanes import cli
from tests.cli.commands import BIOLANES, MODELS, PROTEINS, model_text, proteins, rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the pool is for Linux")

KINASE = "tr|A0A067FZ49|A0A067FZ49_CITSI"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def children(parent):
    return [int(child) for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split()]


def state(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def is_gone(process):
    return state(process) == "Z"


def in_foreground():
    for number in signal.SIGINT, signal.SIGTSTP:  # which background jobs ignore
        signal.signal(number, signal.SIG_DFL)


class Pool:
    """A run whose pipeline only waits. The test makes the calls, with the pipeline's environment."""

    def __init__(self):
        script = 'echo $$; echo "$PATH"; echo "$BIOLANES_POOL"; read line'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.run = subprocess.Popen([*BIOLANES, "run", "sh", "-c", script], **pipes)
        pipeline, path, address = (self.run.stdout.readline().strip() for _ in range(3))
        self.pipeline = int(pipeline)
        self.address = Path(address)
        self.environment = os.environ | {"PATH": path, "BIOLANES_POOL": address}
        (self.keeper,) = set(children(self.run.pid)) - {self.pipeline}

    def shell(self, script):
        return subprocess.run(["bash", "-c", script], env=self.environment, capture_output=True, timeout=100)

    def hits(self, script="hmmsearch -o /dev/null --tblout /dev/stdout model db"):
        done = self.shell(script)
        assert (done.returncode, done.stderr) == (0, b"")
        return rows(done.stdout.split(b"\n"))

    def busy(self):
        """A client whose call waits for standard input, and its worker."""
        words = ["hmmsearch", "--tblout", "table", "model", "-"]
        options = {"env": self.environment, "stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        client = subprocess.Popen(words, preexec_fn=in_foreground, process_group=0, **options)
        pipe = os.readlink(f"/proc/self/fd/{client.stdin.fileno()}")
        reading = eventually(
            lambda: [w for w in children(self.keeper) if os.path.realpath(f"/proc/{w}/fd/0").endswith(pipe)]
        )
        return client, reading[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run.communicate(timeout=60)


@pytest.fixture(scope="module")
def pool():
    with Pool() as opened:
        yield opened


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    """Makes the inputs, and gives the rows of a search without the pool."""
    monkeypatch.chdir(tmp_path)
    Path("model").write_text(model_text("Pkinase"))
    Path("db").write_text(f">aaaa\n{proteins()[KINASE]}\n")
    assert cli.run(["hmmsearch", "-o", "/dev/null", "--tblout", "expected", "model", "db"]) == 0
    return rows(Path("expected").read_bytes().split(b"\n"))


def test_one_worker_serves_calls_in_turn_and_only_its_user_can_reach_it(pool, expected):
    assert pool.hits() == expected
    workers = children(pool.keeper)
    assert workers and pool.hits() == expected and children(pool.keeper) == workers
    assert stat.S_IMODE(pool.address.parent.stat().st_mode) == 0o700


def test_a_call_has_its_clients_folder_umask_environment_and_files(pool, expected):
    script = "mkdir sub; cd sub; umask 027; HMMER_NCPU=1 "
    script += "hmmsearch -o 'é x' --tblout /dev/fd/7 <(cat ../model) - < ../db 7>&1"
    assert pool.hits(script) == expected
    assert stat.S_IMODE(os.stat("sub/é x").st_mode) == 0o640
    assert "number of worker threads:        1" in Path("sub/é x").read_text()
    assert b"number of worker threads" not in pool.shell("hmmsearch model db").stdout
    assert pool.shell("hmmsearch --tblout /dev/fd/7 model db").returncode == 1


def test_calls_feed_each_other(pool, expected):
    script = f"hmmfetch {MODELS} Pkinase | hmmconvert - | hmmsearch -o /dev/null --tblout /dev/stdout - db"
    assert pool.hits(script) == expected


def test_statuses_and_messages(pool, expected):
    failed = pool.shell("hmmsearch model nothing")
    assert (failed.returncode, failed.stderr) == (
        1,
        b"biolanes: error: nothing: can't be read: No such file or directory\n",
    )
    assert b"# HMMER 3.4" in pool.shell("hmmsearch -h").stdout
    assert pool.shell("hmmsearch").returncode == 1
    closed = pool.shell(f"hmmsearch {MODELS} {PROTEINS} | true; exit ${{PIPESTATUS[0]}}")
    assert (closed.returncode, closed.stderr) == (128 + signal.SIGPIPE, b"")
    assert pool.hits() == expected


def test_fifty_calls_at_once(pool, expected):
    calls = "for i in $(seq 50); do sed s/aaaa/s$i/ db | hmmsearch -o /dev/null --tblout t$i model - & done; wait"
    assert pool.hits(f"{calls}; cat t?  t??") != []
    for number in range(1, 51):
        assert rows(Path(f"t{number}").read_bytes().split(b"\n")) == [[f"s{number}", *expected[0][1:]]]
    eventually(lambda: len(children(pool.keeper)) <= max(2, len(os.sched_getaffinity(0))))


def test_files_that_change_between_calls_are_read_again(pool):
    scan = "hmmscan -o /dev/null --tblout /dev/stdout model db"
    assert pool.shell("hmmpress model").returncode == 0
    for name in "bbbb", "cccc":
        for _ in range(2):  # the second call keeps what it reads
            pool.hits()
            pool.hits(scan)
            time.sleep(0.05)
        before = os.stat("db")
        with open("db", "r+") as file:
            file.write(f">{name}")
        os.utime("db", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert pool.hits()[0][0] == pool.hits(scan)[0][2] == name
    assert pool.hits(f"sed -i s/Pkinase/Renamed/ model; hmmpress -f model >/dev/null; {scan}")[0][0] == "Renamed"
    assert pool.hits()[0][2] == "Renamed"


def test_a_kept_database_warns_every_time(pool):
    Path("db").write_text("A title, here\n" + Path("db").read_text())
    for _ in range(3):
        assert b"skipped the title" in pool.shell("hmmsearch model db; sleep 0.05").stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_client_takes_its_call_with_it(pool, expected, number):
    client, worker = pool.busy()
    with client:
        client.send_signal(number)
        assert client.wait(60) == -number
        eventually(lambda: is_gone(worker))
        assert client.stderr.read() == b""
    assert sorted(os.listdir()) == ["db", "expected", "model"]
    assert pool.hits() == expected


def paused(pool):
    client, worker = pool.busy()
    eventually(lambda: state(client.pid) == "S")
    client.send_signal(signal.SIGTSTP)
    eventually(lambda: state(client.pid) == state(worker) == "T")
    return client, worker


def test_ctrl_z_pauses_a_call_until_it_is_continued_or_killed(pool, expected):
    client, _ = paused(pool)
    client.send_signal(signal.SIGCONT)
    assert client.communicate(Path("db").read_bytes(), timeout=60) == (None, b"")
    assert rows(Path("table").read_bytes().split(b"\n")) == expected
    client, worker = paused(pool)
    with client:
        client.kill()
        eventually(lambda: is_gone(worker))


def test_a_workers_crash_fails_only_its_call(pool, expected):
    client, worker = pool.busy()
    other, _ = pool.busy()
    os.kill(worker, signal.SIGKILL)
    with client:
        assert client.wait(60) == -signal.SIGKILL
    other.communicate(Path("db").read_bytes())
    assert rows(Path("table").read_bytes().split(b"\n")) == expected


def test_a_call_in_other_circumstances_runs_by_itself(pool, expected):
    call = "hmmsearch -o /dev/null --tblout /dev/stdout model db"
    assert pool.hits(f"PYTHONHOME=/nowhere BIOLANES_POOL=$PWD/none {call}") == expected
    assert pool.hits(f"{call} <&-") == expected
    assert b"File too large" in pool.shell("truncate -s 99M big; ulimit -f 50000; hmmsearch model db >> big").stderr


def test_a_killed_pool_fails_its_calls_and_later_ones_run_by_themselves(expected):
    with Pool() as own:
        client, worker = own.busy()
        os.kill(own.keeper, signal.SIGKILL)
        with client:
            assert client.wait(60) == 1 and b"ended during this call" in client.stderr.read()
        eventually(lambda: is_gone(worker))
        assert own.hits() == expected
    assert not own.address.parent.exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_the_command(number):
    with Pool() as own:
        client, worker = own.busy()
        own.run.send_signal(number)
        assert own.run.wait(60) == -number
        with client:
            assert client.wait(60) == 1
        eventually(lambda: all(map(is_gone, (own.pipeline, own.keeper, worker))))
        assert not own.address.parent.exists()


def test_the_pipeline_gets_its_arguments_and_environment_and_gives_its_status():
    script = 'echo "$@" "${OPENBLAS_NUM_THREADS-unset}"; exit 7'
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    words = [*BIOLANES, "run", "--", "sh", "-c", script, "sh", "-h", "--", "--x"]
    done = subprocess.run(words, capture_output=True, env=environment)
    assert (done.returncode, done.stdout) == (7, b"-h -- --x unset\n")
    missing = subprocess.run([*BIOLANES, "run", "./nothing"], capture_output=True)
    assert missing.returncode == 127 and b"./nothing: can't be run" in missing.stderr

"""Real Dask workers, in processes of their own on the loopback address."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import pytest

from biolanes import InputError, InputWarning, flow
from tests.conftest import ROOT
from tests.flow import coarse_steps as steps
from tests.flow.probes import eventually

distributed = pytest.importorskip("distributed")


def test_steps_run_on_every_worker_with_the_threads_asked_for(cluster, tmp_path):
    with flow.Runtime(threads=3, cluster=cluster):
        steps.check(flow.distribute(steps.square, ((n, str(tmp_path / "log"), 0.05) for n in range(12))), 12)
        assert list(flow.distribute(steps.threads, [()])) == [3]
    assert len({process for _, process in steps.starts(tmp_path / "log")} - {os.getpid()}) == 2
    assert cluster.status == "running"


def test_a_worker_shares_its_jobs_cores_whatever_dask_sets(cluster, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    expected = max(1, flow.default_threads() // 2)
    with flow.Runtime(cluster=cluster):
        assert list(flow.distribute(steps.threads, [()])) == [expected]
    with flow.Runtime(cluster="local:1") as runtime:
        runtime.cluster._threads = None  # as for a worker that was started elsewhere
        threads = list(flow.distribute(steps.threads, [()]))
    assert "OMP_NUM_THREADS" not in os.environ
    assert threads == [flow.default_threads()]


def test_results_pass_between_workers(cluster):
    with flow.Runtime(cluster=cluster) as runtime:
        one, other = runtime.cluster.workers()
        parts = [runtime.cluster.submit(sum, (n, n), near=worker) for n, worker in ((1, one), (10, other))]
        assert runtime.cluster.result(runtime.cluster.submit(max, parts[0], 5, parts[1])) == 20


def test_warnings_and_the_first_error_come_in_order(cluster, tmp_path):
    for text in (texts := ["fine", "odd", "bad one", "bad two"]):
        (tmp_path / text).write_text(text)
    with flow.Runtime(cluster=cluster):
        results = flow.distribute(steps.read, [(flow.File(tmp_path / text),) for text in texts])
        with pytest.warns(InputWarning, match="odd is odd"):
            assert [next(results), next(results)] == texts[:2]
        with pytest.raises(InputError, match="bad one"):
            next(results)


def test_an_input_that_workers_cannot_see_is_named(cluster, tmp_path):
    (path := tmp_path / "input").write_text("one")
    calls = [(flow.File(path),)]
    for change, message in ((lambda: path.write_text("two"), "sees other content"), (path.unlink, "can't see it")):
        change()
        with flow.Runtime(cluster=cluster), pytest.raises(InputError, match=f"input: worker .* {message}"):
            list(flow.distribute(steps.read, calls))


def test_a_worker_is_killed_and_another_added(tmp_path):
    log = tmp_path / "log"
    with flow.Runtime(cluster="local:2") as runtime:
        workers, found = runtime.cluster.client.cluster, []
        assert workers.scheduler_address.startswith("tls://127.0.0.1:")

        def calls():
            for number in range(10_000):  # until the two first workers, a replacement and the added one have all run
                if len({process for _, process in steps.starts(log)}) == 4:
                    return
                yield number, str(log), 0.05

        for square in flow.distribute(steps.square, calls()):
            found.append(square)
            if square.number == 10:
                os.kill(steps.starts(log)[-1][1], signal.SIGKILL)
                workers.scale(3)
    steps.check(found, len(found))
    assert len(steps.starts(log)) - len(found) <= 2


@pytest.mark.parametrize("remote", [False, True])
def test_a_client_is_killed_and_resumed(request, tmp_path, remote):
    log, rng = tmp_path / "log", random.Random(3)
    address = request.getfixturevalue("cluster").scheduler.address if remote else ""
    command = [sys.executable, "-m", steps.__name__, log, tmp_path / "steps", address]
    for point in sorted(rng.sample(range(2, 26), 3)):
        with subprocess.Popen(command, cwd=ROOT) as client:
            while len(steps.starts(log)) < point:
                assert client.poll() is None
            client.kill()
    subprocess.run(command, cwd=ROOT, check=True)
    assert 30 <= len(steps.starts(log)) <= 30 + 3 * (4 if remote else 1)


def test_local_workers_end_with_a_killed_client(tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-m", steps.__name__, log, tmp_path / "steps", "local:1"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as client:
        while not steps.starts(log):
            assert client.poll() is None
        client.kill()
    psutil, worker = pytest.importorskip("psutil"), steps.starts(log)[0][1]

    def is_over():
        try:
            return psutil.Process(worker).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(is_over)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_and_its_local_workers_quietly(tmp_path, number):
    files = [ROOT / "examples" / name for name in ("models.hmm", "proteins.fa")]
    command = ["hmmsearch", "--max", "--quiet", "--cluster", "local:1", "--resume", "steps", "-o", "out", *files]
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(number, signal.SIG_DFL)  # a shell's background jobs ignore SIGINT
    with subprocess.Popen([sys.executable, "-m", "biolanes", *command], **options) as client:
        while not list(tmp_path.glob("steps/*.npz")):
            assert client.poll() is None
            time.sleep(0.01)
        (os.killpg if number == signal.SIGINT else os.kill)(client.pid, number)  # a terminal signals the whole group
        assert client.communicate(timeout=30)[1] == b""  # the pipe stays open for as long as a worker lives
    assert client.returncode == -number
    assert [path.name for path in tmp_path.iterdir()] == ["steps"]


def test_local_workers_and_their_scheduler_listen_only_behind_tls():
    psutil = pytest.importorskip("psutil")

    def listening():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return {each.laddr.port for one in processes for each in one.net_connections() if each.status == "LISTEN"}

    before = listening()
    with flow.Runtime(cluster="local:1") as runtime:
        local = runtime.cluster.client.cluster
        addresses = [local.scheduler_address, local.workers[0].address, *runtime.cluster.workers()]
        assert all(address.startswith("tls://127.0.0.1:") for address in addresses)
        assert listening() - before == {int(address.rpartition(":")[2]) for address in addresses}


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("biolanes.flow.coarse.dask._CONNECT_SECONDS", 0.3)
    with socket.socket() as held:  # bound, so that nothing else can be listening there
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Dask scheduler answers at {address}"), flow.Runtime(cluster=address):
            pass


@pytest.mark.parametrize("address", ["local", "local:0", "local:two", "local:9999", 8786])
def test_what_is_no_address_is_named(address):
    with pytest.raises(InputError, match="must be"), flow.Runtime(cluster=address):
        pass

"""What the commands say of a GPU, on the emulated one."""

import pickle
from argparse import Namespace

import pytest

from biolanes import cli, lanes
from biolanes.cli import messages
from biolanes.cli.devices import check
from biolanes.cli.devices.jobs import Job, Trial
from biolanes.flow import Runtime, arrays, current_device, offload
from tests.conftest import ROOT

EXAMPLE = [str(ROOT / "examples" / name) for name in ("models.hmm", "proteins.fa")]


def test_a_command_says_when_and_why_the_gpu_stayed_idle(fake_cupy, capsys):
    fake_cupy.multiprocessors = 132
    assert cli.run(["hmmsearch", "--quiet", "--device", "cuda", "-o", "/dev/null", *EXAMPLE]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("biolanes: warning: cuda was not used, and the CPU did all the work: the job is too small")


def test_a_command_says_when_the_gpu_gave_work_back(fake_cupy, capsys):
    def run(_):
        with Runtime(1, "cuda"):
            for nbytes in 0, 1 << 40:
                offload(arrays.zeros, 3, nbytes=nbytes)

    messages.minding_device(run, Namespace(device="cuda"))
    assert capsys.readouterr().err.startswith("biolanes: warning: the CPU took over work from cuda: the job needs")


def test_the_client_learns_what_a_workers_gpu_did(fake_cupy, monkeypatch):
    from biolanes.flow.coarse import dask

    monkeypatch.setattr(dask.distributed, "get_worker", lambda: Namespace(address="here"))
    sent = pickle.dumps(dask._Call(offload, (arrays.zeros, 3), 1, "cuda", {})())
    with lanes.traffic() as seen:
        assert dask.Cluster.result(None, Namespace(result=lambda: pickle.loads(sent))).tolist() == [0, 0, 0]
    assert (len(seen.launches), seen.bytes_down) == (1, 12)


def test_the_check_passes_on_the_emulated_gpu(fake_cupy, capsys):
    assert cli.run(["devices", "--check", "--seconds=0", "--only=hmm", "--only=nhmmer", "--only=compare"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith(("hmm", "nhmmer", "compare"))]
    assert [row.endswith("equal") for row in rows[:3]] == [True] * 3 and len(rows) == 4


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda: [arrays.full(3, 2 if current_device() else 1)], "DIFFERS by 1"),
        (lambda: [arrays.full(3, float("nan") if current_device() else 1)], "DIFFERS by nan"),
        (lambda: [1], "THE GPU WAS NOT USED"),
        (lambda: [1 / (lanes.current_target().threads == 1)], "FAILED: ZeroDivisionError"),
    ],
)
def test_the_check_fails_on_a_fault(fake_cupy, capsys, monkeypatch, work, words):
    def run(device):
        with Runtime(device=device):
            return offload(work)

    monkeypatch.setattr(check, "JOBS", [Job("planted", lambda _: Trial("", run), 1, 0.1)])
    assert cli.run(["devices", "--check"]) == 1
    printed = capsys.readouterr()
    assert words in printed.out and "1 of 1 jobs failed" in printed.err


def test_the_check_names_a_missing_gpu(fake_cupy, capsys):
    fake_cupy.gpus = 0
    assert cli.run(["devices", "--check"]) == 1
    assert "CUDA finds no GPU" in capsys.readouterr().err

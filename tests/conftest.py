import os
from pathlib import Path
from unittest import mock

import pytest

from biolanes import lanes
from tests import skips
from tests.lanes.emulator import EMULATED, emulated
from tests.lanes.fake_cupy import pretend_cupy, real_cupy

ROOT = Path(__file__).parent.parent


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if not report.passed:
        skips.skip_without_wheel(report)
        skips.skip_without_package(report)
        skips.fail_in_ci(report)
    return report


pytest_make_collect_report = pytest_runtest_makereport


@pytest.fixture(scope="session")
def shared():
    """The folder of real test data, which is not part of the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder


@pytest.fixture
def fake_cupy(monkeypatch):
    """A stand-in for CuPy, with which `device="cuda"` is the emulated GPU."""
    return pretend_cupy(monkeypatch)


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """CuPy or its stand-in, so that `device="cuda"` works."""
    return real_cupy() if request.param == "real" else request.getfixturevalue("fake_cupy")


def _gpu():
    real_cupy()
    return lanes.cuda_target()


def _name(target):
    return f"{target.processor}-{target.driver}" if target.driver else target.name


def _target_fixture(targets, with_gpu=True):
    """A fixture that runs a test's vector kernels on each of the targets, and on a real GPU under the `gpu` mark."""
    choices = [pytest.param(target, id=_name(target)) for target in targets]
    choices += [pytest.param(None, id="gpu", marks=pytest.mark.gpu)] * with_gpu

    @pytest.fixture(params=choices)
    def fixture(request):
        target = request.param or _gpu()
        with lanes.use(target):
            yield target

    return fixture


target = _target_fixture(lanes.cpu_targets())
"""Each instruction set of this machine."""

cpu_target = _target_fixture(lanes.cpu_targets(), with_gpu=False)
"""The same, for kernels that never run on a GPU."""

warp = _target_fixture(EMULATED)
"""The emulated warp, in both orders of its threads. `with lanes.use(lanes.host_target()):` gives the CPU's result."""

any_target = _target_fixture((*lanes.cpu_targets(), *EMULATED, emulated(75, descending=True)))
"""Both of those, and the code for the oldest GPUs, which have fewer instructions."""


@pytest.fixture(scope="module")
def cluster():
    """A Dask client with two one-thread worker processes on the loopback address.

    Its scheduler runs in this process, and would disturb later tests that count memory or threads.
    """
    distributed = pytest.importorskip("distributed")
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with mock.patch.dict(os.environ):  # Dask would leave OMP_NUM_THREADS=1 behind
        workers = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet)
    with workers, distributed.Client(workers, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def _commands_compile_alone(monkeypatch):
    """This process has imported every kernel, so a command that runs in it would set helpers to compiling them all."""
    monkeypatch.setattr("biolanes.cli.compiling._MOST_HELPERS", 0)

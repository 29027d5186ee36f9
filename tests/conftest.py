from pathlib import Path

import pytest

from biolanes import lanes

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of real test data, which is not part of the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder


@pytest.fixture(params=lanes.cpu_targets(), ids=lambda target: target.name)
def target(request):
    """Runs the test's vector kernels on each target that this machine has."""
    with lanes.use(request.param):
        yield request.param

import sys

import pytest

from biolanes.lanes import cuda
from tests.lanes.fake_cupy import FakeCuPy, real_cupy


@pytest.fixture
def fake_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake := FakeCuPy(monkeypatch))
    cuda._load.cache_clear()  # neither CuPy may be given what the other has loaded
    yield fake
    cuda._load.cache_clear()


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def any_cupy(request):
    return real_cupy() if request.param == "real" else request.getfixturevalue("fake_cupy")

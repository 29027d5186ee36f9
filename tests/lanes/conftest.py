import pytest

from tests.lanes.fake_cupy import pretend_cupy, real_cupy


@pytest.fixture
def fake_cupy(monkeypatch):
    return pretend_cupy(monkeypatch)


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def any_cupy(request):
    return real_cupy() if request.param == "real" else request.getfixturevalue("fake_cupy")

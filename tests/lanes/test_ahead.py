import os

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import ahead
from biolanes.lanes.link import cache
from tests.flow.probes import eventually


@ln.kernel(constants={"step": (1, 2)})
def count_by(item: int, step: int, out: ln.Array1[np.int64]) -> None:
    out[item] = item * step


def test_a_helper_fills_the_cache_and_passes_over_what_is_claimed(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOLANES_CACHE", str(tmp_path))
    claimed, free = ahead.entries_of(count_by, ln.host_target())
    with ahead.Helpers(1) as helpers, helpers.claim(claimed.name):
        helpers.give([claimed, free])
        assert any(eventually(lambda: cache.read(free.name)) for _ in range(3))
    assert cache.read(claimed.name) is None
    monkeypatch.setattr(cache, "may_make", False)
    out = np.zeros(3, np.int64)
    count_by(3, 2, out)
    assert out.tolist() == [0, 2, 4]


def test_helpers_end_with_their_block_and_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOLANES_CACHE", str(tmp_path))
    with ahead.Helpers(2) as helpers:
        helpers.give(ahead.entries_of(count_by, ln.host_target()))
    assert [process.returncode for process in helpers._running] == [-9, -9]
    assert not os.path.exists(helpers._locks)

import sys

import pytest

from tests.flow.probes import eventually, flow_threads


@pytest.fixture(autouse=True)
def threads_interleave_and_end():
    """Switching threads often brings races out. No test may leave a worker behind."""
    interval, before = sys.getswitchinterval(), set(flow_threads())
    sys.setswitchinterval(2e-5)
    yield
    sys.setswitchinterval(interval)
    assert eventually(lambda: set(flow_threads()) <= before)

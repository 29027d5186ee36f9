"""The loop of a coarse step carries on from its last milestone."""

from types import SimpleNamespace

import numpy as np
import pytest

from biolanes import flow
from biolanes.flow.coarse import perform
from biolanes.flow.coarse.checkpoints import LoopCheckpoint
from biolanes.flow.milestones import iterations
from tests.flow import spread

RUN = []


def walk(seed, count):
    random, total, state = np.random.default_rng(seed), np.zeros(3), SimpleNamespace(pace=1.0, parts=(np.ones(2),))
    for number in iterations(count, random, total, state):
        RUN.append(number)
        state.pace += random.random()
        state.parts[0][number % 2] += state.pace
        total += state.parts[0].sum() * random.random(3)
    return total


def two_walks(count):
    return list(flow.distribute(walk, [(0, count), (1, count)]))


def resumed(folder, function, *calls):
    with flow.Runtime(resume=folder):
        return list(flow.distribute(function, calls))


def test_no_iteration_is_done_twice(tmp_path):
    RUN.clear()
    found, shares = spread.kill_and_resume(lambda: resumed(tmp_path, walk, (0, 30)), 4)
    assert list(range(30)) == RUN
    np.testing.assert_allclose(shares, np.arange(1, 10) / 10)
    np.testing.assert_equal(found, [walk(0, 30)])


def test_a_steps_own_steps_keep_nothing_and_share_no_state(tmp_path):
    np.testing.assert_equal(resumed(tmp_path, two_walks, (20,)), [[walk(0, 20), walk(1, 20)]])
    assert [path.name.partition("-")[0] for path in tmp_path.iterdir()] == ["two_walks"]


@pytest.mark.parametrize("saved", [[np.ones(1)], [np.ones(3), 2.0]])
def test_a_state_of_another_layout_is_not_used(tmp_path, saved):
    (kept := LoopCheckpoint(str(tmp_path / "step.npz"))).save(0.5, (2, saved))
    state = np.zeros(3)
    assert perform(lambda: list(iterations(4, state)), (), kept).value == [0, 1, 2, 3]
    assert not state.any()

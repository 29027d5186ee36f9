"""What every toolkit's coarse steps must do."""

from unittest import mock

import numpy as np
import pytest

from biolanes.flow import coarse
from biolanes.flow.coarse import checkpoints


def check(run, cluster, folder, steps, same=np.testing.assert_equal):
    """`run(**options)` gives one result here, on workers in at least so many steps, and from checkpoints alone."""
    from biolanes.flow.coarse.dask import Cluster

    expected = run()
    with mock.patch.object(Cluster, "submit", autospec=True, side_effect=Cluster.submit) as submit:
        same(run(cluster=cluster, resume=folder), expected)
    assert submit.call_count >= steps
    assert not list(folder.glob("*.state.npz"))
    with mock.patch.object(checkpoints, "save") as save, mock.patch.object(coarse, "perform") as perform:
        same(run(resume=folder, threads=1), expected)
    assert not save.called
    assert not perform.called
    return expected


def flags(options):
    """The library's keywords as a command's options."""
    values = options | ({"cluster": options["cluster"].scheduler.address} if "cluster" in options else {})
    return [word for name, value in values.items() for word in (f"--{name}", str(value))]


def kill_and_resume(run, milestone):
    """Interrupts `run` after that many milestones. Gives the next run's result, and the shares that each had saved."""
    save, shares = checkpoints.LoopCheckpoint.save, []

    def save_and_die(self, reached, state):
        save(self, reached, state)
        shares.append(reached)
        if len(shares) == milestone:
            raise KeyboardInterrupt

    with (
        mock.patch.object(checkpoints.LoopCheckpoint, "save", save_and_die),
        mock.patch.object(checkpoints, "WORK_PER_SAVING", 0),
    ):
        with pytest.raises(KeyboardInterrupt):
            run()
        result = run()
    assert len(shares) > milestone
    assert shares == sorted(set(shares)), "something was done twice"
    return result, shares

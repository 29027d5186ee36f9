"""How workers share a host of 128 CPUs and 4 GPUs, in the layouts that batch systems make."""

import pytest

from biolanes.flow import limits
from biolanes.flow.coarse import shares
from biolanes.flow.device import cuda

HOST = range(128)


@pytest.mark.parametrize(
    ("workers", "threads", "gpus"),
    [
        ([(range(32), {"SLURM_JOB_ID": "1"})] * 8, [4] * 8, [0, 1, 2, 3] * 2),
        ([(HOST, {"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "32"})] * 2, [16, 16], [0, 1]),
        ([(range(32), {"SLURM_JOB_ID": "1"}), (range(32, 64), {"SLURM_JOB_ID": "2"})], [32, 32], [0, 0]),
        ([(HOST, {"JOB_ID": job, "NSLOTS": "12"}) for job in "112"], [6, 6, 12], [0, 1, 0]),
        ([(HOST, {"SLURM_PROCID": task, "SLURM_CPUS_PER_TASK": "8"}) for task in "01"], [8, 8], [0, 1]),
        ([(HOST, {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in "01"], [64, 64], [0, 0]),
    ],
)
def test_workers_divide_what_their_job_was_given(monkeypatch, workers, threads, gpus):
    def on_worker(number, function):
        cpus, variables = workers[number]
        monkeypatch.setattr(limits.os, "environ", variables | {"OMP_NUM_THREADS": "1"})
        monkeypatch.setattr(limits.os, "sched_getaffinity", lambda _: set(cpus), raising=False)
        return function()

    monkeypatch.setattr(limits, "cgroup_quota", lambda: None)
    monkeypatch.setattr(cuda, "gpu_count", lambda: 4)
    found = shares.shares_of({number: on_worker(number, shares.own_allotment) for number in range(len(workers))})
    assert [on_worker(number, share.threads) for number, share in found.items()] == threads
    assert [int(share.device("cuda").partition(":")[2] or 0) for share in found.values()] == gpus
    assert {share.device("cuda:1") for share in found.values()} == {"cuda:1"}

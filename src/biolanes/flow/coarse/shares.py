"""How the Dask workers of one host share out its CPUs and GPUs.

A host may hold several of a batch system's jobs, and a job several workers. Each worker sees all of its job's share.
"""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from biolanes.flow.limits import allotted_threads, read_setting, usable_cpus

_JOB_VARIABLES = ("SLURM_JOB_ID", "JOB_ID", "SGE_TASK_ID", "PBS_JOBID", "LSB_JOBID")


class Allotment(NamedTuple):
    """What a worker was given. Workers of one host that agree in a field draw on the same resource."""

    cpus: frozenset[int] = frozenset()
    task: tuple[Any, ...] = ()  # names the holder of a count of CPUs, or of a cgroup's quota
    gpus: tuple[Any, ...] = ()


def own_allotment() -> Allotment:
    job = tuple(map(os.environ.get, _JOB_VARIABLES))
    cpus = frozenset(usable_cpus())
    task = (job, os.environ.get("SLURM_PROCID"), read_setting("/proc/self/cgroup"), cpus)
    return Allotment(cpus, task, (job, os.environ.get("CUDA_VISIBLE_DEVICES")))


class Share(NamedTuple):
    """A worker's place among those of its host. The counts include it."""

    on_cpus: int = 1
    in_task: int = 1
    gpu_rank: int = 0

    def threads(self) -> int:
        """To be called on the worker. It leaves out `OMP_NUM_THREADS`, which Dask sets to 1."""
        return max(1, min(len(usable_cpus()) // self.on_cpus, allotted_threads() // self.in_task))

    def device(self, wanted: Any) -> Any:
        """To be called on the worker. Workers that see the same GPUs take them in turn."""
        if wanted != "cuda" or not self.gpu_rank:
            return wanted
        from biolanes.flow.device.cuda import gpu_count

        return f"cuda:{self.gpu_rank % gpu_count()}"


def shares_of(allotments: Mapping[str, Allotment]) -> dict[str, Share]:
    """The share of each of one host's workers, by its address."""
    everyone = list(allotments.values())
    return {
        address: Share(
            on_cpus=sum(other.cpus == own.cpus for other in everyone),
            in_task=sum(other.task == own.task for other in everyone),
            gpu_rank=sum(other.gpus == own.gpus for other in everyone[:place]),
        )
        for place, (address, own) in enumerate(allotments.items())
    }

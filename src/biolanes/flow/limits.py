"""How many threads and how much memory this process may use, and how much memory a result holds."""

import math
import os
import resource
import sys
from collections.abc import Iterator
from functools import cache

THREAD_BYTES = 32 << 20
"""The address space that is kept free for each worker: four times a usual stack."""

_MEMBERSHIP = "/proc/self/cgroup"
_MOUNT = "/sys/fs/cgroup"


def default_threads() -> int:
    """The least of the CPU affinity, the cgroup's quota, `SLURM_CPUS_PER_TASK`, `NSLOTS` and `OMP_NUM_THREADS`."""
    return min(allotted_threads(), _count_in("OMP_NUM_THREADS") or sys.maxsize)


def allotted_threads() -> int:
    """The same without `OMP_NUM_THREADS`: what the system has given to this process and its siblings."""
    limits = len(usable_cpus()), cgroup_quota(), _count_in("SLURM_CPUS_PER_TASK"), _count_in("NSLOTS")
    return min(filter(None, limits))


def _count_in(variable: str) -> int | None:
    outermost = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP allows a count for each level
    return int(outermost) if outermost.isdecimal() else None


def available_memory() -> int:
    """The bytes that this process may still take: the least of the machine's, its cgroup's and its own limit's."""
    page = os.sysconf("SC_PAGE_SIZE")
    fields = dict(line.split()[:2] for line in read_setting("/proc/meminfo").splitlines())
    limits = [int(fields["MemAvailable:"]) << 10 if "MemAvailable:" in fields else os.sysconf("SC_PHYS_PAGES") * page]
    mapped, resident = (int(pages) * page for pages in (read_setting("/proc/self/statm") or "0 0").split()[:2])
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(limit - (mapped if kind == resource.RLIMIT_AS else resident))
    for folder, is_version_1 in _cgroups("memory"):
        text = read_setting(os.path.join(folder, "memory.limit_in_bytes" if is_version_1 else "memory.max"))
        if text.isdecimal():
            limits.append(int(text) - resident)
    return max(min(limits), 0)


def has_room_for(workers: int) -> bool:
    """Whether `ulimit -v` leaves this many workers memory to work in. Stacks alone could take all of it."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return True
    pages = int(read_setting("/proc/self/statm").partition(" ")[0] or 0)
    return limit - pages * resource.getpagesize() >= (workers + 1) * THREAD_BYTES


def usable_cpus() -> set[int]:
    """The numbers of the logical CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(os.getpid())
    return set(range(os.cpu_count() or 1))


def _cgroups(controller: str, membership: str = _MEMBERSHIP, mount: str = _MOUNT) -> Iterator[tuple[str, bool]]:
    """The folder of this process's cgroup and of each ancestor, and whether it is of cgroups' version 1."""
    for line in read_setting(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            names = [name for name in group.split("/") if name]
            for depth in range(len(names) + 1):
                yield os.path.join(mount, controllers, *names[:depth]), bool(controllers)


@cache
def cgroup_quota(membership: str = _MEMBERSHIP, mount: str = _MOUNT) -> int | None:
    """The tightest CPU quota of this process's cgroup and its ancestors, rounded up to whole CPUs."""
    quotas = []
    for folder, is_version_1 in _cgroups("cpu", membership, mount):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
        fields = [field for file in files for field in read_setting(os.path.join(folder, file)).split()]
        if len(fields) == 2 and fields[0].isdecimal():  # no limit is "max", or -1 in version 1
            quotas.append(math.ceil(int(fields[0]) / int(fields[1])))
    return min(quotas, default=None)


def size_of(value: object, unknown: int) -> int:
    """Roughly the bytes that arrays, text, numbers and plain containers or records of them keep alive.

    For anything else, or more than 256 parts, the answer is `unknown`.
    """
    parts = [value]
    size = 0
    for part in parts:
        if part is None or isinstance(part, int | float | str | bytes | bytearray | range | slice):
            size += sys.getsizeof(part)
        elif hasattr(type(part), "__array_interface__") and getattr(part, "dtype", object) != object:  # noqa: E721
            base = getattr(part, "base", None)
            size += getattr(base, "nbytes", None) or getattr(part, "nbytes", unknown)
        else:
            fields = getattr(part, "__dict__", None) if hasattr(type(part), "__dataclass_fields__") else part
            inner = fields.values() if isinstance(fields, dict) else part if isinstance(part, tuple | list) else None
            if inner is None or len(parts) + len(inner) > 256:
                return unknown
            parts += inner
    return size


def read_setting(path: str) -> str:
    """The text of a file under /proc or /sys, or "" where the system has none."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""

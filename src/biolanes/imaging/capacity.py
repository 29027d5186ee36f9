"""Refuses work that can't fit in memory, before it starts."""

import os
import resource

from biolanes.errors import InputError
from biolanes.flow.limits import read_setting


def available_memory() -> int:
    """The bytes that this process may still take: the least of the machine's, its cgroup's and its own limit's."""
    page = os.sysconf("SC_PAGE_SIZE")
    fields = dict(line.split()[:2] for line in read_setting("/proc/meminfo").splitlines())
    limits = [int(fields["MemAvailable:"]) << 10 if "MemAvailable:" in fields else os.sysconf("SC_PHYS_PAGES") * page]
    mapped, resident = (int(pages) * page for pages in (read_setting("/proc/self/statm") or "0 0").split()[:2])
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(limit - (mapped if kind == resource.RLIMIT_AS else resident))
    for line in read_setting("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        names = group.split("/")
        for depth in range(1, len(names) + 1) if controllers in ("", "memory") else ():
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            if (text := read_setting(os.path.join("/sys/fs/cgroup", controllers, *names[:depth], file))).isdecimal():
                limits.append(int(text) - resident)
    return max(min(limits), 0)


def require_memory(size: float, what: str, remedy: str = "") -> None:
    """Raises an InputError, which names `what`, unless `size` bytes are available."""
    if size > (available := available_memory()):
        raise InputError(
            f"{what} is too large for memory: it needs about {size / 1e9:,.1f} GB, "
            f"and {available / 1e9:,.1f} GB is available{remedy and '. ' + remedy}"
        )

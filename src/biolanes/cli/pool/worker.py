"""A warm process that runs one call at a time, in its client's place.

It takes over what can be handed from one process to another. If the client differs from it in anything else that could
matter, such as a limit on memory or a view of the file system, it declines, and the client runs the call by itself.
"""

import ctypes
import fcntl
import gc
import io
import marshal
import os
import resource
import signal
import socket
import struct
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, NoReturn

from biolanes import cli
from biolanes.cli.pool import client
from biolanes.files import keeping
from biolanes.flow.limits import read_setting

_KEPT_BYTES = 256 << 20
_MOST_BYTES = 512 << 20  # A worker that holds more after a call exits.

_RESERVED = 256
"""Lower descriptors are for a client's files, under its own numbers, so that /dev/fd/63 means the same."""

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h
_CREDENTIALS = struct.Struct("iII")  # the process, its user and its group
_STATUS_LINES = ("Uid", "Gid", "Groups", "CapEff", "NoNewPrivs", "Seccomp", "Cpus_allowed:", "Mems_allowed:")
_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE, resource.RLIMIT_CPU, resource.RLIMIT_NPROC)
_LASTING_OPTIONS = ("--clu", "--dev")  # a cluster or a GPU, which would outlast the call


class _Call(NamedTuple):
    arguments: list[str]
    environment: dict[bytes, bytes]
    umask: int
    numbers: list[int]  # of the client's open files
    encoding: str  # of its paths


def die_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:  # it ended before that call
        os._exit(1)


def close_all_but(*kept: int) -> None:
    """Close the other descriptors. Whoever reads from an inherited pipe would otherwise wait for this process."""
    highest = max(map(int, os.listdir("/proc/self/fd")))
    for below, above in pairwise([-1, *sorted(kept), highest + 1]):
        if below + 1 < above:
            os.closerange(below + 1, above)


def serve(channel: socket.socket, keeper: int) -> NoReturn:
    """The whole life of a worker. After a call that fails it exits, with the call's status, since it may be unsound."""
    status = 1
    try:
        die_with(keeper)
        os.setpgid(0, 0)  # so that a client can pause it together with the processes that it starts
        signal.signal(signal.SIGTERM, cli.terminate)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        worker = _Worker(channel)  # It must last until the exit: the keeper kills a worker whose channel has closed.
        status = worker.serve()
    except KeyboardInterrupt:
        cli.die_of(signal.SIGTERM)
    except BrokenPipeError:
        cli.die_of(signal.SIGPIPE)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
    finally:
        os._exit(status)


class _Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = socket.socket(fileno=fcntl.fcntl(channel, fcntl.F_DUPFD_CLOEXEC, _RESERVED))
        # A socket that is not connected can be neither read nor written, like a descriptor that is not open.
        with socket.socket(socket.AF_UNIX) as unconnected:
            self._vacant = fcntl.fcntl(unconnected, fcntl.F_DUPFD_CLOEXEC, _RESERVED)
        close_all_but(self._channel.fileno(), self._vacant)
        for number in range(_RESERVED):
            os.dup2(self._vacant, number, inheritable=False)
        self._circumstances = _circumstances(os.getpid())
        self._environment = dict(os.environb)
        self._settings = _settings(self._environment)
        keeping.shelf = keeping.Shelf(_KEPT_BYTES)

    def serve(self) -> int:
        while handed := socket.recv_fds(self._channel, 16, 1)[1]:
            with socket.socket(fileno=handed[0]) as connection:
                call = self._take(connection)
            if call:
                _open_streams()
                status = cli.run(call.arguments, linked=True)
                if status or _is_spent():
                    return status
                for number in call.numbers:
                    os.dup2(self._vacant, number, inheritable=False)
                os.chdir("/")
            self._channel.send(b"done")
            gc.collect(0)
        return 0

    def _take(self, connection: socket.socket) -> _Call | None:
        """Read a call and, if this process can stand in for its client, become like that."""
        files: list[int] = []
        try:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            process, user, _ = _CREDENTIALS.unpack(credentials)
            if user != os.geteuid() or not process:
                return None
            size, files, _, _ = socket.recv_fds(connection, 8, _RESERVED)
            call = _Call(*marshal.loads(connection.recv(int.from_bytes(size), socket.MSG_WAITALL)))
            if len(files) != 1 + len(call.numbers) or not self._suits(call, process, files[1]):
                return None
            os.fchdir(files[0])
            connection.sendall(b"%s%d\n" % (client.TAKEN, os.getpid()))
            for number, file in zip(call.numbers, files[1:], strict=True):
                os.dup2(file, number)
        except (OSError, EOFError):  # the client has gone
            return None
        finally:
            for file in files:
                os.close(file)
        os.umask(call.umask)
        self._set_environment(call.environment)
        return call

    def _suits(self, call: _Call, process: int, standard_input: int) -> bool:
        # Only the terminal's foreground may read from it.
        reads_terminal = os.isatty(standard_input) and not {"-", "/dev/stdin", "/dev/fd/0"}.isdisjoint(call.arguments)
        return (
            call.numbers[:3] == [0, 1, 2]
            and max(call.numbers) < _RESERVED
            and call.encoding == sys.getfilesystemencoding() == "utf-8"
            and not reads_terminal
            and not any(word.startswith((*_LASTING_OPTIONS, "/dev/tty")) for word in call.arguments)
            and _settings(call.environment) == self._settings
            and _circumstances(process) == self._circumstances
        )

    def _set_environment(self, wanted: dict[bytes, bytes]) -> None:
        for name in self._environment.keys() - wanted.keys():
            del os.environb[name]
        os.environb.update((name, value) for name, value in wanted.items() - self._environment.items() if name)
        self._environment = {name: value for name, value in wanted.items() if name}
        tempfile.tempdir = None
        time.tzset()


def _open_streams() -> None:
    def stream(number: int, errors: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BufferedWriter(io.FileIO(number, "w", closefd=False)), "utf-8", errors, None, True)

    sys.stdout = stream(1, "surrogateescape")
    sys.stderr = stream(2, "backslashreplace")


def _settings(environment: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """The variables that biolanes reads only once in a process."""
    own = {name: value for name, value in environment.items() if name.startswith(b"BIOLANES_")}
    own.pop(client.VARIABLE.encode(), None)
    return own


def _circumstances(process: int) -> list[object]:
    """What a process may see and use: its identity, cores, priority, limits, control group and file systems."""
    folder = f"/proc/{process}"
    found: list[object] = [
        line for line in read_setting(f"{folder}/status").splitlines() if line.startswith(_STATUS_LINES)
    ]
    found += [resource.prlimit(process, limit) for limit in _LIMITS]
    found += [os.getpriority(os.PRIO_PROCESS, process), read_setting(f"{folder}/cgroup")]
    for link in "root", "ns/mnt", "ns/user", "ns/pid":
        with suppress(OSError):
            found.append(os.readlink(f"{folder}/{link}"))
    return found


def _is_spent() -> bool:
    """Whether this process holds too much memory, or has a limit on its CPU time, which calls must not share."""
    _, resident, shared, *_ = map(int, read_setting("/proc/self/statm").split())
    is_timed = resource.getrlimit(resource.RLIMIT_CPU)[0] != resource.RLIM_INFINITY
    return is_timed or (resident - shared) * resource.getpagesize() > _MOST_BYTES

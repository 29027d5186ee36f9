"""Forked worker processes on Linux: how they start and end, and the messages that pass to and from them.

The parent forks one process, and that forks the others by halves, so 64 are ready after six forks' time. The kernel
kills each when the one that forked it dies, so none outlives the parent, however that ends. They do nothing on the
signals that ask a process to stop: the parent gets those too, and decides.
"""

import _socket  # the module around it takes 4 ms to import
import ctypes
import gc
import os
import pickle
import signal
import sys
import warnings
from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h
_M_TRIM_THRESHOLD = -1  # from glibc's malloc.h
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 8 << 20
_MAPPED_BYTES = 4 << 20  # NumPy asks for huge pages from here on, which are quick to touch
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LEAST_APART = 1 << 16  # an array of so many bytes is sent from where it lies, and not copied into the pickle

Packed = list[memoryview]
"""A pickle, and then the memory of its large arrays."""


def pack(value: object) -> Packed:
    apart: Packed = []

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LEAST_APART:
            return True
        apart.append(buffer.raw())
        return False

    return [memoryview(pickle.dumps(value, 5, buffer_callback=is_inline)), *apart]


class Channel:
    """One end of the connection between the parent and a worker. It raises `EOFError` if the other end is gone."""

    def __init__(self, end: _socket.socket) -> None:
        self._socket = end
        end.setblocking(True)  # whatever the program's default timeout is

    def send(self, parts: Packed) -> None:
        sizes = array("q", [len(parts), *(part.nbytes for part in parts)])
        try:
            for part in memoryview(sizes), *parts:
                self._socket.sendall(part, _socket.MSG_NOSIGNAL)
        except OSError:
            raise EOFError from None

    def receive(self) -> Any:
        (count,) = self._read(8).cast("q")
        body, *apart = map(self._read, self._read(8 * count).cast("q"))
        return pickle.loads(body, buffers=apart)

    def close(self) -> None:
        """Hang up. Unlike closing alone, this reaches the other end although later forks have copies of this one."""
        with suppress(OSError):
            self._socket.shutdown(_socket.SHUT_RDWR)
        self._socket.close()

    def _read(self, size: int) -> memoryview:
        data = np.empty(size, np.uint8).data  # a bytearray would be zeroed first, under the GIL
        rest = data
        with suppress(OSError):
            while rest and (count := self._socket.recv_into(rest, 0, _socket.MSG_WAITALL)):
                rest = rest[count:]
        if rest:
            raise EOFError
        return data


class Forks:
    """`count` processes, each of which runs `serve` on its channel. Only the main thread may make them.

    Raises:
        OSError: The system refused a process or a socket. None of them is left.
    """

    def __init__(self, count: int, serve: Callable[[Channel], None]) -> None:
        self.channels: dict[int, Channel] = {}  # by process id
        self._ends: list[_socket.socket] = []
        self._root: int | None = None
        try:
            self._start(count, serve)
            for channel in map(Channel, self._ends):
                self.channels[channel.receive()] = channel
        except BaseException as error:
            self.close(at_once=True)
            if isinstance(error, EOFError):
                raise ChildProcessError("the system refused a worker process") from None
            raise

    def _start(self, count: int, serve: Callable[[Channel], None]) -> None:
        theirs = []
        parent = os.getpid()
        flush_standard_streams()
        # An interruption between the fork and the child's `try` would unwind the parent's stack in the child.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            for _ in range(count):
                near, far = _socket.socketpair()
                self._ends.append(near)
                theirs.append(far)
            # Python warns of other threads, but those are idle workers, or belong to a library that handles forks.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                self._root = os.fork()
            if not self._root:
                _live(parent, theirs, self._ends, serve)
        finally:
            for far in theirs:
                far.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self, at_once: bool) -> None:
        """End the processes and wait for them. Unless `at_once`, they must be idle; their CPU time then counts as
        that of this process's children."""
        if at_once and self._root:
            with suppress(ProcessLookupError):
                os.kill(self._root, signal.SIGKILL)
        while self._ends:
            end = self._ends.pop()
            if end.fileno() >= 0:
                Channel(end).close()
        if self._root:
            with suppress(ChildProcessError):  # a program that ignores SIGCHLD has nothing to wait for
                os.waitpid(self._root, 0)
            self._root = None


def flush_standard_streams() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()


def _outlast_stop_signals() -> None:
    """Catch the signals and do nothing. If they were ignored or blocked, a program that a step runs would inherit
    that, and could not be stopped. A signal that the parent ignores, as under nohup, stays ignored."""
    signal.set_wakeup_fd(-1)
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
            signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


def _live(
    parent: int, ends: list[_socket.socket], foreign: list[_socket.socket], serve: Callable[[Channel], None]
) -> NoReturn:
    """The whole life of a worker: fork those of the other `ends`, and then serve the first."""
    try:
        gc.freeze()  # collecting the parent's objects would copy their pages, and run their finalisers twice
        _outlast_stop_signals()
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if hasattr(libc, "mallopt"):  # one step's memory is kept for the next, since new pages are slow to touch
            libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
            libc.mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)
        if os.getppid() != parent:  # it died before that call
            os._exit(1)
        for end in foreign:
            end.close()
        own = os.getpid()
        children = []
        while half := len(ends) // 2:
            passed_on = ends[-half:]
            ends = ends[:-half]
            if not (child := os.fork()):
                _live(own, passed_on, ends, serve)
            children.append(child)
            for end in passed_on:
                end.close()
        channel = Channel(ends[0])
        with suppress(EOFError):
            channel.send(pack(own))
            serve(channel)
        for child in children:
            os.waitpid(child, 0)
    except OSError:  # the parent learns of a refused fork from the channels that close
        pass
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)

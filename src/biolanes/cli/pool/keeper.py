"""The pool's one lasting process. It hands each call to a worker, and watches both of them.

A call never waits for a worker, since the calls that are under way might be waiting for it, through a pipe. So there
are as many workers as the pipeline has calls at once, and those that are then left idle end after a while.
"""

import gc
import os
import select
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from biolanes.cli.pool import worker
from biolanes.flow.limits import usable_cpus

_MOST_WORKERS = 400  # Each takes two of the usual 1024 descriptors. Further calls run by themselves.
_IDLE_SECONDS = 60.0
_GRACE_SECONDS = 10.0  # for a stopped call to remove its drafts, or to finish putting its outputs in place


class _Worker:
    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            keeper = os.getpid()
            self.pid = os.fork()
            if not self.pid:
                worker.serve(theirs, keeper)
        self.call: socket.socket | None = None
        self.is_stopping = False
        self.deadline = float("inf")  # when it is killed, if it is idle or stopping

    def hang_up(self, status: int | None = None) -> None:
        """Tell the client, if there is one, how its call has ended."""
        if self.call:
            with self.call, suppress(OSError):
                self.call.send(b"" if status is None else b"%d\n" % status)
                self.call.shutdown(socket.SHUT_RDWR)
        self.call = None


class _Pool:
    def __init__(self, listener: socket.socket, lifeline: int) -> None:
        self._listener = listener
        self._lifeline = lifeline
        self._workers: list[_Worker] = []  # The one that finished last is last: its memory is the warmest.
        self._most_idle = max(2, len(usable_cpus()))

    def serve(self) -> None:
        """Serve calls until the lifeline ends."""
        while self._lifeline not in (ready := self._wait()):
            self._tend(ready)
            if self._listener.fileno() in ready:
                self._admit()

    def close(self) -> None:
        """Stop every worker, and wait for it."""
        self._listener.close()
        os.close(self._lifeline)
        self._lifeline = -1
        for each in self._workers:
            self._stop(each)
            each.hang_up()
        while self._workers:
            self._tend(self._wait())

    def _wait(self) -> set[int]:
        poll = select.poll()
        if self._lifeline >= 0:
            poll.register(self._lifeline, select.POLLIN)
            poll.register(self._listener, select.POLLIN)
        for each in self._workers:
            poll.register(each.channel, select.POLLIN)
            if each.call and not each.is_stopping:
                poll.register(each.call, select.POLLRDHUP)
        left = min([_IDLE_SECONDS, *(each.deadline - time.monotonic() for each in self._workers)])
        return {descriptor for descriptor, _ in poll.poll(max(left, 0) * 1000)}

    def _tend(self, ready: set[int]) -> None:
        for each in list(self._workers):
            if each.channel.fileno() in ready:
                self._hear(each)
            elif each.call and each.call.fileno() in ready:  # its client has died, or was interrupted
                self._stop(each)
            elif each.deadline <= time.monotonic():
                self._remove(each)

    def _admit(self) -> None:
        """Hand a call to a worker. If the system refuses anything, hang up: the call then runs by itself."""
        with suppress(OSError):
            call, _ = self._listener.accept()
            try:
                if not self._idle() and len(self._workers) < _MOST_WORKERS:
                    self._workers.append(_Worker())
                for chosen in self._idle()[-1:]:
                    socket.send_fds(chosen.channel, [b"call"], [call.fileno()])
                    chosen.call = socket.socket(fileno=call.detach())
                    chosen.deadline = float("inf")
            finally:
                call.close()

    def _idle(self) -> list[_Worker]:
        return [each for each in self._workers if not (each.call or each.is_stopping)]

    def _hear(self, speaker: _Worker) -> None:
        """A worker says that its call has succeeded or was declined. After any other outcome it exits."""
        report = b""
        with suppress(OSError):
            report = speaker.channel.recv(16)
        if not report:
            self._remove(speaker)
            return
        speaker.hang_up(0)
        if not speaker.is_stopping:
            speaker.deadline = time.monotonic() + _IDLE_SECONDS
            self._workers.remove(speaker)
            self._workers.append(speaker)
        for surplus in self._idle()[: -self._most_idle]:
            self._stop(surplus)

    def _stop(self, chosen: _Worker) -> None:
        if not chosen.is_stopping:
            os.kill(chosen.pid, signal.SIGTERM if chosen.call else signal.SIGKILL)
            with suppress(ProcessLookupError):
                os.killpg(chosen.pid, signal.SIGCONT)  # Its client may have paused it.
            chosen.is_stopping = True
            chosen.deadline = time.monotonic() + _GRACE_SECONDS

    def _remove(self, chosen: _Worker) -> None:
        """Reap a worker that has exited, or kill one whose time is up."""
        os.kill(chosen.pid, signal.SIGKILL)  # which does not change the status of one that is exiting
        _, status = os.waitpid(chosen.pid, 0)
        chosen.hang_up(os.waitstatus_to_exitcode(status))
        chosen.channel.close()
        self._workers.remove(chosen)


def serve(listener: socket.socket, lifeline: int, folder: str) -> NoReturn:
    """The whole life of the keeper. It removes the pool's `folder`, since its parent may have been killed."""
    try:
        os.setpgid(0, 0)  # A signal for the whole pipeline reaches the workers through their clients.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        worker.close_all_but(2, listener.fileno(), lifeline)
        for name in "hmmsearch", "hmmscan":
            import_module(f"biolanes.cli.hmmer.{name}")
        gc.freeze()  # A worker's collections then pass over these objects, and their pages stay shared.
        pool = _Pool(listener, lifeline)
        pool.serve()
        pool.close()
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

"""The command: starts the pool and the pipeline, passes signals on, and ends as the pipeline does."""

import argparse
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from typing import NoReturn

from biolanes.cli import LINKED, die_of, messages
from biolanes.cli.options import Parser
from biolanes.cli.pool import client, commands, keeper, worker
from biolanes.files.temporary import blaming_temporary_folder

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_LONGEST_FOLDER = 80  # a socket's whole path has at most 107 bytes


def configure(parser: Parser) -> None:
    parser.usage = "%(prog)s [--] COMMAND [ARGUMENT ...]"
    parser.add_argument("program", metavar="COMMAND", help="any program; all that follows it is its own arguments")


def run(options: argparse.Namespace) -> NoReturn:
    words = options.command_line[options.command_line.index(options.program, 2) :]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
    with blaming_temporary_folder():
        is_short = len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER
        folder = tempfile.mkdtemp(prefix="biolanes-", dir=None if is_short else "/tmp")  # only this user may enter it
    try:
        environment = _environment(commands.install(LINKED, spare=folder))
        if sys.platform != "linux":  # There is no pool, and each call runs by itself.
            with suppress(OSError):
                os.rmdir(folder)
            _become(words, environment, mask)
        status = _run_with_pool(words, environment, mask, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the pipeline's core is the one to keep
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status} - signal.sigpending())
        die_of(-status)
    os._exit(status)


def _environment(programs: str) -> dict[bytes, bytes]:
    """The environment that this process was started with, before Python or `main` set anything, with the new PATH."""
    environment = dict(os.environb)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        environment = {
            name: value for name, _, value in (each.partition(b"=") for each in file.read().split(b"\0")) if name
        }
    environment[b"PATH"] = os.fsencode(programs) + b":" + environment.get(b"PATH", os.defpath.encode())
    return environment


def _run_with_pool(words: list[str], environment: dict[bytes, bytes], mask: set[int], folder: str) -> int:
    """The pipeline's exit status, or minus the signal that ended it."""
    address = os.path.join(folder, "pool")
    lifeline, held = os.pipe()  # The keeper reads its end when this process closes the other, or dies.
    with socket.socket(socket.AF_UNIX) as listener:
        with blaming_temporary_folder():
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        if not (pool := os.fork()):
            keeper.serve(listener, lifeline, folder)
    os.close(lifeline)
    try:
        parent = os.getpid()
        if not (pipeline := os.fork()):
            worker.die_with(parent)
            _become(words, environment | {client.VARIABLE.encode(): os.fsencode(address)}, mask)
        return _wait(pipeline)
    finally:
        os.close(held)
        with suppress(ChildProcessError):
            os.waitpid(pool, 0)


def _become(words: list[str], environment: dict[bytes, bytes], mask: set[int]) -> NoReturn:
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    for number in _PASSED_ON:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        os.execvpe(words[0], words, environment)
    except (OSError, ValueError) as error:
        messages.say(f"error: {words[0]}: can't be run: {getattr(error, 'strerror', error)}")
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)  # as a shell does


def _wait(pipeline: int) -> int:
    while True:
        caught = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
        if caught.si_signo == signal.SIGCHLD:
            # As a container's first process, this one is also the parent of every orphan.
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == pipeline:
                    return os.waitstatus_to_exitcode(ended[1])
        elif caught.si_code <= 0 or caught.si_signo == signal.SIGHUP:  # A terminal's keys reach the pipeline anyway.
            os.kill(pipeline, caught.si_signo)

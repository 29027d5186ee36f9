"""What stands on a pipeline's PATH under each of HMMER's names. `commands.py` copies it there, with a call of `main`.

It is run for every call, and importing `os`, `socket` or `signal` would double its time.
"""

import _signal
import _socket
import marshal
import posix
import sys

VARIABLE = "BIOLANES_POOL"
TAKEN = b"+"


def main(name: str, path: list[str]) -> None:
    """Have the pool run the program `name`, or else import biolanes from `path` and run it here."""
    if _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    sys.argv[0] = name
    if address := posix.environ.get(VARIABLE.encode()):
        _call(address)
    sys.path[:] = path
    __import__("biolanes.cli").cli.main()


def _call(address: bytes) -> None:
    """End this process as the call ends. It returns only if no worker has taken the call.

    The answer has two lines: `TAKEN` and the worker's process group; and then the call's status.
    """
    try:
        connection = _submit(address)
    except OSError:
        return
    caught = []
    answer = b""

    def interrupt(number: int, frame: object) -> None:
        caught.append(number)
        connection.shutdown(_socket.SHUT_WR)  # The keeper stops the worker, and answers when that has cleaned up.

    def pause(number: int, frame: object) -> None:
        _relay(answer, _signal.SIGSTOP)
        _signal.signal(number, _signal.SIG_DFL)
        _signal.raise_signal(number)  # This returns when the client is continued.
        _signal.signal(number, pause)
        _relay(answer, _signal.SIGCONT)

    handlers = dict.fromkeys((_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP), interrupt) | {_signal.SIGTSTP: pause}
    handled = [number for number in handlers if not _signal.getsignal(number)]
    for number in handled:
        _signal.signal(number, handlers[number])
    try:
        while answer.count(b"\n") < 2 and (more := connection.recv(32)):
            answer += more
    except OSError:
        pass
    for number in handled:
        _signal.signal(number, _signal.SIG_DFL)
    connection.close()
    if caught:
        _end(-caught[0])
    if not answer.startswith(TAKEN):
        return
    if not (status := answer.partition(b"\n")[2]):
        posix.write(2, b"biolanes: error: `biolanes run` or its pool ended during this call\n")
    _end(int(status or 1))


def _relay(answer: bytes, number: int) -> None:
    """Send a signal to the worker and its own processes, if the answer so far says that the call is under way."""
    if answer.startswith(TAKEN) and answer.count(b"\n") == 1:
        try:  # noqa: SIM105
            posix.killpg(int(answer), number)
        except ProcessLookupError:
            pass


def _submit(address: bytes) -> _socket.socket:
    numbers = []
    for number in map(int, posix.listdir("/proc/self/fd")):
        try:
            posix.fstat(number)
        except OSError:  # the listing's own
            continue
        numbers.append(number)
    umask = posix.umask(0)
    posix.umask(umask)
    request = marshal.dumps((sys.argv, posix.environ, umask, numbers, sys.getfilesystemencoding()))
    connection = _socket.socket(_socket.AF_UNIX)
    folder = -1
    try:
        connection.connect(address)
        folder = posix.open(".", posix.O_PATH)
        files = b"".join([number.to_bytes(4, sys.byteorder) for number in (folder, *numbers)])
        connection.sendmsg([len(request).to_bytes(8)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, files)])
        connection.sendall(request)
    except OSError:
        connection.close()
        raise
    finally:
        if folder >= 0:
            posix.close(folder)
    return connection


def _end(status: int) -> None:
    """Exit with a status, or die of the signal that a negative one names."""
    if status < 0:
        if status != -_signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        _signal.raise_signal(-status)
    posix._exit(status if status >= 0 else 128 - status)

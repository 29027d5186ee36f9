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
    """End this process as the call ends. It returns only if no worker has taken the call."""
    try:
        connection = _submit(address)
    except OSError:
        return
    caught = []

    def interrupt(number: int, frame: object) -> None:
        caught.append(number)
        connection.shutdown(_socket.SHUT_WR)  # The keeper stops the worker, and answers when that has cleaned up.

    stops = [each for each in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP) if not _signal.getsignal(each)]
    for number in stops:
        _signal.signal(number, interrupt)
    answer = b""
    try:
        while not answer.endswith(b"\n") and (more := connection.recv(16)):
            answer += more
    except OSError:
        pass
    for number in stops:
        _signal.signal(number, _signal.SIG_DFL)
    connection.close()
    if caught:
        _end(-caught[0])
    if answer == TAKEN:
        posix.write(2, b"biolanes: error: `biolanes run` or its pool ended during this call\n")
        _end(1)
    if answer.startswith(TAKEN):
        _end(int(answer[1:]))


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

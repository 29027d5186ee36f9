"""Compiled code on disk.

An entry's name holds a digest of the code's source and target, so machines with different CPUs can share a home. Its
content starts with a checksum, so a torn entry is compiled again. It is renamed into place, so processes that compile
at the same time need no lock. Every upgrade leaves its entries behind, so a full folder loses its least recently used.
"""

import contextlib
import functools
import os
import re
import stat
from _blake2 import blake2b  # hashlib has the same function, and takes 2 ms to load OpenSSL beside it
from collections.abc import Callable, Iterator

from biolanes.lanes import notices

MOST_BYTES = 256 << 20
"""Far more than all of the package's kernels take."""

_CHECKSUM_BYTES = 16


def folder() -> str:
    if chosen := os.environ.get("BIOLANES_CACHE"):
        return chosen
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "biolanes")


def _folders(*, create: bool) -> Iterator[str]:
    """The cache, and then its stand-in for users who can't write to it."""
    yield folder()
    if not hasattr(os, "getuid"):
        return
    spare = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"biolanes-{os.getuid()}")
    with contextlib.suppress(OSError):
        if create:
            os.makedirs(spare, 0o700, exist_ok=True)
        status = os.lstat(spare)
        # What is found here gets executed, so it must be a folder that nobody else could have written to.
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022:
            yield spare


def _checksum(name: str, code: bytes) -> bytes:
    return blake2b(name.encode() + code, digest_size=_CHECKSUM_BYTES).digest()


def _read(place: str, name: str) -> bytes | None:
    with contextlib.suppress(OSError), open(os.path.join(place, name), "rb") as file:
        if os.fstat(file.fileno()).st_size <= MOST_BYTES:
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(name, code):
                return code
    return None


@functools.cache
def _prune(place: str) -> None:
    """Once in a process that compiles. The folder may hold other files too, so only whole entries go."""
    with contextlib.suppress(OSError):  # another process may be pruning
        found = [(each.stat(), each.path) for each in os.scandir(place) if re.search(r"-[0-9a-f]{32}$", each.name)]
        kept = 0
        for status, path in sorted(found, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
            if (kept := kept + status.st_size) > MOST_BYTES and _read(place, os.path.basename(path)) is not None:
                os.unlink(path)


def _write(name: str, code: bytes) -> None:
    for place in _folders(create=True):
        draft = os.path.join(place, f".{name}.{os.urandom(6).hex()}")
        try:
            os.makedirs(place, exist_ok=True)
            with open(draft, "xb") as file:
                file.write(_checksum(name, code) + code)
            os.replace(draft, os.path.join(place, name))
            _prune(place)
            return
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(draft)
    notices.once(f"can't write to {folder()}, so every run will compile; set BIOLANES_CACHE to a writable folder")


def fetch(name: str, make: Callable[[], bytes]) -> bytes:
    """The entry of this name, made and stored if it is missing or damaged."""
    for place in _folders(create=False):
        if (code := _read(place, name)) is not None:
            return code
    _write(name, code := make())
    return code

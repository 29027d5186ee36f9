"""Compiled code on disk.

An entry's name holds a digest of the code's source and target, so machines with different CPUs can share a home. Its
content starts with a checksum, so a torn entry is compiled again. It is renamed into place, so processes that compile
at the same time need no lock. Every upgrade leaves its entries behind, so a full folder loses its least recently used.

Entries are executed, so one is loaded only if both it and its folder are `_trusted`.
"""

import contextlib
import contextvars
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
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH

may_make = True
"""False in a worker process, which leaves compiling to its parent."""

_may_make_here = contextvars.ContextVar("may_make_here", default=True)


class Missing(BaseException):
    """An entry is not there, and may not be made. It is no `Exception`, so that no step swallows it."""


def _spare() -> str:
    """The user's private temporary folder, which serves where the cache can't."""
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"biolanes-{os.getuid()}")


def folder() -> str:
    """The cache's path, whether or not it exists."""
    if chosen := os.environ.get("BIOLANES_CACHE"):
        return chosen
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):  # without a home, `~` stays as it is
            return os.path.join(base, "biolanes")
    return _spare()


def _trusted(status: os.stat_result) -> bool:
    """Whether only this user, root or the package's owner can write it. They could change the program anyway."""
    owner = status.st_uid
    return not status.st_mode & _OTHERS_WRITE and (owner in (os.getuid(), 0) or owner == os.stat(__file__).st_uid)


def objection() -> str | None:
    """Why code may not be loaded from `folder()`, if it exists and may not."""
    with contextlib.suppress(OSError):
        if not _trusted(os.stat(folder())):
            return (
                f"others can write to {folder()}; run chmod go-w on it, or set BIOLANES_CACHE to a folder of your own"
            )
    return None


def prepare() -> None:
    """Makes the folder if it can. The default one is closed to others' writing, whatever the umask was."""
    if (place := folder()) == _spare():
        return
    with contextlib.suppress(OSError):
        os.makedirs(place, 0o755, exist_ok=True)
        status = os.lstat(place)
        if not os.environ.get("BIOLANES_CACHE") and stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
            os.chmod(place, stat.S_IMODE(status.st_mode) & ~_OTHERS_WRITE)


def _folders(*, create: bool) -> Iterator[str]:
    """The cache, and then its stand-in for users who can't write to it or can't trust it."""
    if folder() != (spare := _spare()):
        if create:
            prepare()
        if not (reason := objection()):
            yield folder()
        elif create:
            notices.once(f"the kernel cache is not used: {reason}")
    with contextlib.suppress(OSError):
        if create:
            os.makedirs(spare, 0o700, exist_ok=True)
        status = os.lstat(spare)  # anyone could have put a link here
        if stat.S_ISDIR(status.st_mode) and _trusted(status):
            yield spare


def _checksum(name: str, code: bytes) -> bytes:
    return blake2b(name.encode() + code, digest_size=_CHECKSUM_BYTES).digest()


def _read(place: str, name: str) -> bytes | None:
    """An entry's code, if it is there, trusted and whole."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        # What is judged is what was opened, so nothing can take its place in between.
        opened = os.open(place, os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY))
        stack.callback(os.close, opened)
        file = stack.enter_context(open(name, "rb", opener=functools.partial(os.open, dir_fd=opened)))
        status = os.fstat(file.fileno())
        if _trusted(os.fstat(opened)) and _trusted(status) and status.st_size <= MOST_BYTES:
            checksum = file.read(_CHECKSUM_BYTES)
            code = file.read()
            if checksum == _checksum(name, code):
                return code
    return None


@functools.cache
def _prune(place: str) -> None:
    """Removes the least recently used entries, once in a process that compiles. Other files are left alone."""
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
            with open(draft, "xb", opener=functools.partial(os.open, mode=0o644)) as file:
                file.write(_checksum(name, code) + code)
            os.replace(draft, os.path.join(place, name))
            _prune(place)
            return
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(draft)
    notices.once(f"can't write to {folder()}, so every run will compile; set BIOLANES_CACHE to a writable folder")


def may_make_now() -> bool:
    return may_make and _may_make_here.get()


@contextlib.contextmanager
def without_compiling() -> Iterator[None]:
    """A kernel that is not in the cache raises `Missing` here, and in the steps that start from here."""
    token = _may_make_here.set(False)
    try:
        yield
    finally:
        _may_make_here.reset(token)


def read(name: str) -> bytes | None:
    """The entry of this name, unless it is missing or damaged."""
    for place in _folders(create=False):
        if (code := _read(place, name)) is not None:
            return code
    return None


def fetch(name: str, make: Callable[[], bytes]) -> bytes:
    """The entry of this name, made and stored if it is missing or damaged."""
    if (code := read(name)) is not None:
        return code
    if not may_make_now():
        raise Missing(name)
    code = make()
    _write(name, code)
    return code

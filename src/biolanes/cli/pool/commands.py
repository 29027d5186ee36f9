"""The folder that holds the client under each of HMMER's names.

It lies in the kernel cache, and stays there. So a job that the pipeline submits finds it on another node, or later.
"""

import os
import shlex
import shutil
import stat
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress

import biolanes
from biolanes.cli.pool import client
from biolanes.lanes.link import cache

_LONGEST_SHEBANG = 127


def install(names: Sequence[str], spare: str) -> str:
    """Make the folder unless it exists, and return its path. It goes into `spare` if the cache can't hold it."""
    scripts = {name: _script(name) for name in names}
    digest = cache.blake2b(b"".join(scripts.values()), digest_size=8).hexdigest()
    cache.prepare()
    for parent in (cache.folder(), spare) if not cache.objection() else (spare,):
        folder = os.path.join(os.path.abspath(parent), f"commands-{digest}")
        if os.pathsep in folder:  # PATH can't name it
            continue
        if not os.path.lexists(folder):
            _write(folder, scripts)
        paths = [os.path.join(folder, name) for name in names]
        if all(_is_safe(path) and os.access(path, os.X_OK) for path in (folder, *paths)):
            return folder
    raise biolanes.InputError(
        f"programs can't be put in {cache.folder()} or {os.path.dirname(spare)} and run from there; "
        "set BIOLANES_CACHE to a folder where they can"
    )


def _is_safe(path: str) -> bool:
    """Whether it exists, and only this user or root can have written it."""
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_uid in (0, os.getuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return False


def _write(folder: str, scripts: dict[str, bytes]) -> None:
    """The folder appears whole or not at all. Another run may be making it too."""
    with suppress(OSError):
        draft = tempfile.mkdtemp(dir=os.path.dirname(folder))
        try:
            for name, script in scripts.items():
                with open(os.path.join(draft, name), "wb") as file:
                    file.write(script)
                    os.fchmod(file.fileno(), 0o755)
            os.chmod(draft, 0o755)
            os.rename(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _script(name: str) -> bytes:
    # Isolated and without `site`, Python starts soonest, and a pipeline's own PYTHONPATH or environment can't harm it.
    python = os.fsencode(sys.executable)
    start = b"#!%s -IS\n" % python
    if len(start) > _LONGEST_SHEBANG or len(python.split()) > 1:  # the next lines are both a shell's and Python's
        start = b"#!/bin/sh\n'''exec' %s -IS \"$0\" \"$@\"\n'''\n" % os.fsencode(shlex.quote(sys.executable))
    path = [os.path.abspath(entry) for entry in sys.path[0 if sys.flags.safe_path else 1 :]]
    path.append(os.path.dirname(biolanes.__path__[0]))  # which an editable install may hide behind an import hook
    with open(client.__file__, "rb") as source:
        return start + source.read() + f"\n\nmain({name!a}, {path!a})\n".encode()

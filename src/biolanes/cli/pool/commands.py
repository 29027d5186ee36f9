"""The folder that holds the client under each of HMMER's names.

It lies in the kernel cache, and stays there. So a job that the pipeline submits finds it on another node, or later.
"""

import marshal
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
    with open(client.__file__, "rb") as file:
        source = file.read()
    origin = source, names, sys.version, sys.executable, _import_path()
    digest = cache.blake2b(ascii(origin).encode(), digest_size=8).hexdigest()
    cache.prepare()
    for parent in (cache.folder(), spare) if not cache.objection() else (spare,):
        folder = os.path.join(os.path.abspath(parent), f"commands-{digest}")
        if os.pathsep in folder:  # PATH can't name it
            continue
        if not os.path.lexists(folder):
            _write(folder, _scripts(source, names))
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


def _shebang() -> bytes:
    """Isolated and without `site`, Python starts soonest, and a pipeline's PYTHONPATH or PYTHONHOME can't harm it."""
    python = os.fsencode(sys.executable)
    line = b"#!%s -IS\n" % python
    if len(line) <= _LONGEST_SHEBANG and len(python.split()) == 1:
        return line
    # The shell runs the second line, which Python takes for a string.
    return b"#!/bin/sh\n'''exec' %s -IS \"$0\" \"$@\"\n'''\n" % os.fsencode(shlex.quote(sys.executable))


def _import_path() -> list[str]:
    path = [os.path.abspath(entry) for entry in sys.path[0 if sys.flags.safe_path else 1 :]]
    return [*path, os.path.dirname(biolanes.__path__[0])]  # an editable install may hide that behind an import hook


def _scripts(source: bytes, names: Sequence[str]) -> dict[str, bytes]:
    """Python keeps no compiled form of a script, and compiling the client would add a tenth to a small call."""
    code = marshal.dumps(compile(source, client.__file__, "exec", optimize=2))
    body = f"# Made by `biolanes run`, from {client.__name__}.\nimport marshal\nexec(marshal.loads({code!r}))\n"
    return {name: _shebang() + f"{body}main({name!a}, {_import_path()!a})\n".encode() for name in names}

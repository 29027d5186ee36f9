"""A folder of finished coarse steps.

Each is one .npz file, named by a digest of the step's function, its arguments and the version of biolanes, so a stale
one is never asked for. It is renamed into place, so runs that share a folder need no lock. The zip format's checksums
expose a torn or damaged file, which is then computed again.
"""

import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from biolanes import __version__
from biolanes.errors import InputError
from biolanes.files.writing import open_output
from biolanes.flow.coarse import serialise as plain


class Checkpoints:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.path.abspath(folder)  # workers have folders of their own
        try:
            os.makedirs(self.folder, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: can't be a folder of checkpoints: {error.strerror}") from error
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise InputError(f"{folder}: can't be a folder of checkpoints: it is not writable")

    def path(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> str:
        key = plain.digest((__version__, function.__module__, function.__qualname__, arguments))
        return os.path.join(self.folder, f"{function.__name__.strip('_<>')}-{key[:40]}.npz")


def load(path: str) -> Any:
    """What was saved, or None if there is nothing whole."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as stored:
            # NumPy believes an array's header, and so may stop before the checksum, or ask for any amount of memory.
            if any(member.compress_type for member in stored.zip.infolist()) or stored.zip.testzip():
                return None
            name, tree = json.loads(stored["tree"].tobytes())
            arrays = [stored[f"arr_{number}"] for number in range(len(stored.files) - 1)]
        return plain.rebuild(tree, arrays) if name == os.path.basename(path) else None
    except MemoryError:
        raise
    except Exception:  # damage shows as an error of zipfile, zlib, NumPy or json, or as a missing key
        return None


def save(path: str, value: Any) -> None:
    arrays: plain.Arrays = []
    tree = json.dumps([os.path.basename(path), plain.flatten(value, arrays)]).encode()
    with open_output(path, swap=True) as file:
        np.savez(file, *arrays, tree=np.frombuffer(tree, np.uint8))

"""A folder of finished coarse steps.

Each is one .npz file, named by a digest of the step's function, its arguments and the version of biolanes, so a stale
one is never asked for. It is renamed into place, so runs that share a folder need no lock. The zip format's checksums
expose a torn or damaged file, which is then computed again.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any

import numpy as np

from biolanes import __version__
from biolanes.errors import InputError
from biolanes.files.writing import open_output
from biolanes.flow.coarse import serialise

LONGEST_SECONDS = 45.0
SHARE = 0.1
"""A loop saves its state so that a kill loses no more than this time, or this share of the job."""

WORK_PER_SAVING = 10
"""It saves only once it has worked this many times as long as the last saving took."""

CURRENT_LOOP: ContextVar["LoopCheckpoint | None"] = ContextVar("biolanes.flow.loop", default=None)
"""Set while a coarse step runs whose result will be kept."""


class Checkpoints:
    """A folder in which coarse steps keep their results."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.path.abspath(folder)  # workers have folders of their own
        try:
            os.makedirs(self.folder, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: can't be a folder of checkpoints: {error.strerror}") from error
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise InputError(f"{folder}: can't be a folder of checkpoints: it is not writable")

    def path(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> str:
        """The file for the result of this call."""
        key = serialise.digest((__version__, function.__module__, function.__qualname__, arguments))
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
        return serialise.rebuild(tree, arrays) if name == os.path.basename(path) else None
    except MemoryError:
        raise
    except Exception:  # damage shows as an error of zipfile, zlib, NumPy or json, or as a missing key
        return None


def save(path: str, value: Any) -> None:
    arrays: serialise.Arrays = []
    tree = json.dumps([os.path.basename(path), serialise.flatten(value, arrays)]).encode()
    with open_output(path, swap=True) as file:
        np.savez(file, *arrays, tree=np.frombuffer(tree, np.uint8))


class LoopCheckpoint:
    """The latest state of the loop inside a coarse step, in a file beside `checkpoint`, where its result will go.

    The whole job takes `turns` times as long as this step.
    """

    def __init__(self, checkpoint: str, turns: float = 1) -> None:
        self.path = f"{checkpoint.removesuffix('.npz')}.state.npz"
        self._turns = max(turns, 1)
        self._reached = 0.0
        self._saved_at = 0.0
        self._saving_took = 0.0

    def start(self) -> Any:
        """The state that was saved last, or None."""
        self._reached, state = load(self.path) or (0.0, None)
        self._saved_at = monotonic()
        return state

    def is_due(self, reached: float) -> bool:
        """Whether to save now that the share `reached` of the step is done."""
        worked = monotonic() - self._saved_at
        wanted = worked >= LONGEST_SECONDS or reached - self._reached >= SHARE * self._turns - 1e-9
        return wanted and reached < 1 and worked >= WORK_PER_SAVING * self._saving_took

    def save(self, reached: float, state: Any) -> None:
        started = monotonic()
        save(self.path, (reached, state))
        self._reached = reached
        self._saved_at = monotonic()
        self._saving_took = self._saved_at - started

    def discard(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)


def current_loop() -> LoopCheckpoint | None:
    """The loop checkpoint of the running coarse step, if it has a folder and this machine can write to that."""
    loop = CURRENT_LOOP.get()
    return loop if loop and os.access(os.path.dirname(loop.path), os.W_OK) else None

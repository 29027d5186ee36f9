"""The rule for every output: it is not an input, not another output, and not a file of data of another kind."""

import os
import stat
from collections.abc import Iterable

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.files.kinds import GAPLESS, SEQUENCES, is_lone_row, kind_of

_MOST_LINKS = 40  # Linux's own limit


class Guard:
    """Knows the inputs of one run, and the outputs that it has been shown so far."""

    def __init__(self, inputs: Iterable[FilePath | None] = ()) -> None:
        self._inputs: dict[object, FilePath] = {}
        self._outputs: dict[object, tuple[str, str]] = {}
        self.add_inputs(inputs)

    def add_inputs(self, paths: Iterable[FilePath | None]) -> None:
        self._inputs |= {_identity(0 if path == "-" else path): path for path in paths if path}
        self._inputs.pop(None, None)

    def claim(self, option: str, path: FilePath, *kinds: str) -> None:
        """Refuse a path that `option` must not write. With no `kinds`, the file's content is not judged.

        `option` is what messages call the output. It is empty where the path says enough.
        """
        path = os.fspath(path)
        own = own_descriptor(path)
        if (identity := _identity(path if own is None else own)) is None:
            return
        name = "standard output" if path == "-" else f"{option} {path}".lstrip()
        if identity in self._inputs:
            source = self._inputs[identity]
            called = "the file that standard input reads" if source == "-" else f"the input {input_name(source)}"
            raise InputError(f"{name} would overwrite {called}")
        first, first_path = self._outputs.setdefault(identity, (option, path))
        # Outputs may share one of the process's own streams: they are written in turn, through one descriptor.
        if (first, first_path) != (option, path) and None in (own, own_descriptor(first_path)):
            first = "standard output" if first_path == "-" else first or first_path
            raise InputError(f"{first} and {name} are the same file")
        if kinds and own is None and os.path.isfile(path) and (found := kind_of(path)) not in (None, *kinds):
            if found == SEQUENCES and GAPLESS in kinds and is_lone_row(path, self._inputs.values()):
                return
            raise InputError(
                f"{name} would overwrite a file that holds {found}, not {kinds[0]}; "
                "check the order of the arguments, or remove the file"
            )

    def claim_folder(self, option: str, path: FilePath) -> None:
        """Refuse a folder for outputs that is an input or an output file. Two options may share a folder."""
        path = os.fspath(path)
        identity = _identity(path)
        if identity in self._inputs:
            raise InputError(f"{option} {path} would write into the input {input_name(self._inputs[identity])}")
        if os.path.exists(path) and not os.path.isdir(path):
            raise InputError(f"{path}: is a file, but {option} needs a folder")
        first, first_path = self._outputs.setdefault(identity, (option, os.path.join(path, "")))
        if not first_path.endswith(os.sep):
            raise InputError(f"{first} and {option} {path} are the same file")

    def is_input(self, path: FilePath) -> bool:
        return _identity(path) in self._inputs


def own_descriptor(path: str) -> int | None:
    """The descriptor of this process that a path such as /dev/stdout or /dev/fd/63 stands for."""
    if path == "-":
        return 1
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def _identity(path: FilePath | int) -> object:
    """A key that all the names of a file or folder share, even before it exists. A device or a pipe has None."""
    try:
        status = os.stat(path)
    except OSError:  # opening it will name the cause, if that is a fault
        return None if isinstance(path, int) else os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else None

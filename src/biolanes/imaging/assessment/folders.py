"""The files in a folder of results: their names, and which of an earlier run's may be removed."""

import os
from contextlib import suppress
from itertools import count

from biolanes.errors import InputError
from biolanes.files import FilePath, blaming, kinds
from biolanes.files.guarding import Guard
from biolanes.files.reading import open_input

SUMMARY = "responses.csv"
LONG_TABLE = "lesions.csv"
TABLES = (LONG_TABLE, SUMMARY)
REPORTS = {"report.html": kinds.PAGE, "report.json": kinds.JSON}


def mask_name(visit: int) -> str:
    return f"mask_{visit}.nii.gz"


def seg_name(visit: int) -> str:
    return f"mask_{visit}.dcm"


def make_folder(folder: FilePath) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"{os.fspath(folder)}: can't be made a folder: {error.strerror}") from error


def claim_report(guard: Guard, folder: FilePath, visits: int, seg: bool = False) -> None:
    """Refuse, before the work, a folder in which the results would take the place of data."""
    guard.claim_folder("-o", folder)
    masks = {mask_name(visit): kinds.IMAGE for visit in range(visits)}
    masks |= {seg_name(visit): kinds.SEGMENTS for visit in range(visits) if seg}
    for name, kind in (masks | REPORTS).items():
        guard.claim("-o's", os.path.join(folder, name), kind)


def remove_masks(guard: Guard, folder: FilePath, first: int) -> None:
    """Remove an earlier report's masks from visit `first` on, except inputs and those that were edited since."""
    with blaming(os.fspath(folder), "cleared of earlier masks"), suppress(FileNotFoundError, NotADirectoryError):
        reported = os.stat(os.path.join(folder, "report.json")).st_mtime_ns
        for visit in count(first):  # until one is missing
            path = os.path.join(folder, mask_name(visit))
            if os.stat(path).st_mtime_ns <= reported and not guard.is_input(path) and _is_plain_mask(path):
                os.unlink(path)


def remove_report(guard: Guard, folder: FilePath) -> None:
    """Remove what an earlier run wrote for a patient who has now failed, and the folder if that was all it held."""
    remove_masks(guard, folder, 0)
    for name, kind in REPORTS.items():
        path = os.path.join(folder, name)
        if os.path.isfile(path) and kinds.kind_of(path) == kind and not guard.is_input(path):
            with blaming(path, "removed, though it is out of date"):
                os.unlink(path)
            with suppress(OSError):
                os.rmdir(folder)


def withdraw_summary(path: str) -> None:
    """Removes an earlier run's summary, which would make a killed run look complete.

    A file that has other names, through links, is only emptied.
    """
    if os.path.isfile(path) and os.path.getsize(path):
        with suppress(OSError):  # it may be mounted by itself
            if os.stat(path).st_nlink == 1 and not os.path.islink(path):
                return os.unlink(path)
        with blaming(path, "written"):
            os.truncate(path, 0)


def _is_plain_mask(path: str) -> bool:
    """Whether the header says that `assess` wrote this mask.

    The date alone does not tell, since a copy of a user's file may have any date.
    """
    with suppress(InputError), open_input(path) as stream:
        return b"biolanes\0" in stream.read(348)
    return False

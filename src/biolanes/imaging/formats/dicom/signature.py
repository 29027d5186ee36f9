"""Tells DICOM from other files, without importing pydicom."""

import os

from biolanes.errors import InputError


def holds_dicom(path: str) -> bool:
    """Whether the path is a folder, or a file that begins as DICOM does."""
    if not os.path.isfile(path):
        return os.path.isdir(path)
    try:
        with open(path, "rb", buffering=0) as stream:
            start = stream.read(132)
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
    # Old files have no preamble, and begin with one of the first elements of group 2 or 8.
    return start[128:] == b"DICM" or (len(start) == 132 and start[:2] in (b"\2\0", b"\10\0") and start[3] == 0)

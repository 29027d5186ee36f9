"""Tells DICOM from other files, without importing pydicom."""

import os

from biolanes.files import blaming


def holds_dicom(path: str) -> bool:
    """Whether the path is a folder, or a file that begins as DICOM does."""
    if not os.path.isfile(path):
        return os.path.isdir(path)
    with blaming(path, "read"), open(path, "rb", buffering=0) as stream:
        start = stream.read(132)
    # Old files have no preamble, and begin with one of the first elements of group 2 or 8.
    return start[128:] == b"DICM" or (len(start) == 132 and start[:2] in (b"\2\0", b"\10\0") and start[3] == 0)

"""DICOM. pydicom parses and decodes; this package finds the series, and places its slices and masks in space.

pydicom is slow to import, so only the modules within do that.
"""

import os


def holds_dicom(path: str) -> bool:
    """Whether the path is a folder, or a file that begins as DICOM does."""
    if not os.path.isfile(path):
        return os.path.isdir(path)
    with open(path, "rb") as stream:
        start = stream.read(132)
    # Old files have no preamble, and begin with one of the first elements of group 2 or 8.
    return start[128:] == b"DICM" or (len(start) == 132 and start[:2] in (b"\2\0", b"\10\0") and start[3] == 0)

"""Random files of every format, whole and damaged. `python -m tests.pathology.formats.test_fuzz ROUNDS` runs long."""

import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import shapely

from benchmarks.cases._slides import WRITERS, write_mask
from biolanes import InputError, pathology
from tests.pathology.outlines import blob, label_mask

MASKS = ("npy", "png", "tif", "tiled.tif")
MARKS = np.frombuffer(b'[]{}()<>/="",,:;\\-e.09  \n\0\xff', np.uint8)


def random_file(folder, suffix, random):
    """Its path, and the areas of its objects."""
    path = folder / f"une lame é.{suffix}"
    path.unlink(missing_ok=True)
    if suffix in MASKS:
        write_mask(path, mask := label_mask(random, random.integers(20, 70, 2), 12).astype(np.uint16))
        return path, np.unique(mask[mask > 0], return_counts=True)[1]
    sizes = random.choice([3, 4, 9, 40, 200, 1100], random.integers(1, 6), p=[0.2, 0.2, 0.3, 0.2, 0.05, 0.05])
    polygons = np.array([blob(random, random.uniform(9, 3000, 2), vertices=size) for size in sizes])
    WRITERS[suffix](path, polygons)
    return path, shapely.area(polygons)


def damaged(content, random):
    content = bytearray(content)
    for at in random.integers(0, len(content), random.integers(1, 4)):
        same_length = random.random() < 0.5  # which a binary format needs, to be read far
        marks = random.choice(MARKS, random.integers(3)).tobytes()
        content[at : at + (len(marks) if same_length else random.integers(9))] = marks
    return bytes(content[: random.integers(len(content)) if random.random() < 0.1 else None])


def fuzz(rounds):
    """Anything but a result or an InputError is a fault. Returns how many files were refused."""
    random = np.random.default_rng(rounds)
    refused = 0
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for suffix in [*WRITERS, *MASKS] * rounds:
            path, _ = random_file(Path(folder), suffix, random)
            content = path.read_bytes()
            for _ in range(10):
                path.unlink()
                path.write_bytes(damaged(content, random))
                refused += 1
                with suppress(InputError):
                    found = pathology.read(path, vertices="corners")
                    assert len(found.ids) == len(found) and (found.areas >= 0).all(), suffix
                    refused -= 1
    return refused


@pytest.mark.parametrize("suffix", [*WRITERS, *MASKS])
def test_what_is_written_is_read(tmp_path, suffix):
    random = np.random.default_rng(len(suffix))
    for _ in range(4):
        path, areas = random_file(tmp_path, suffix, random)
        found = pathology.read(path, vertices="corners", mask="objects")
        assert found.areas == pytest.approx(areas, rel=1e-3 if suffix == "rois.zip" else 1e-9)  # ROIs are float32


def test_damaged_files_are_read_or_refused_within_bounds():
    command = [sys.executable, "-m", "tests.pathology.formats.test_fuzz", "3"]
    root = Path(__file__).parents[3]
    environment = os.environ | {"BIOLANES_CHECK": "1"}
    assert int(subprocess.check_output(command, cwd=root, env=environment, timeout=900)) > 100


if __name__ == "__main__":
    print(fuzz(int(sys.argv[1])))

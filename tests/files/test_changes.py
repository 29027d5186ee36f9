"""Files that are written over while they are open or mapped."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from biolanes import InputError
from biolanes.files.reading import open_input

OLD, NEW = b"a" * 100_000, b"b" * 100_000


def test_a_stream_is_the_file_that_was_opened_or_an_error(tmp_path):
    (path := tmp_path / "input").write_bytes(OLD)
    with open_input(path) as stream:
        (tmp_path / "new").write_bytes(NEW)
        os.replace(tmp_path / "new", path)
        assert stream.read() == OLD
    os.utime(path, (0, 0))
    with open_input(path) as stream:
        stream.read(10)
        path.write_bytes(OLD)
        with pytest.raises(InputError, match="input: has changed while it was in use"):
            stream.read()


def run(program, path):
    path.write_bytes(OLD)
    start = "import mmap, os, sys\nimport numpy as np\nfrom biolanes.files.mapping import Mapped\npath = sys.argv[1]\n"
    return subprocess.run([sys.executable, "-c", start + program, path], capture_output=True, text=True, timeout=120)


def test_threads_that_touch_lost_pages_give_an_error(tmp_path):
    program = """
from concurrent.futures import ThreadPoolExecutor
file = Mapped(path)
with file.unchanged(), ThreadPoolExecutor(8) as pool:
    os.truncate(path, 0)
    list(pool.map(np.sum, [np.frombuffer(file.data, np.uint8)] * 8))
"""
    done = run(program, tmp_path / "input")
    assert (done.returncode, "input: has changed while it was in use" in done.stderr) == (1, True)


def test_a_fault_in_a_map_that_is_not_ours_still_ends_the_process(tmp_path):
    program = """
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
ours = Mapped(path)
other = np.memmap(path, mode="r")
os.truncate(path, 0)
other.sum()
"""
    assert run(program, tmp_path / "input").returncode == -signal.SIGBUS


def test_a_mask_that_is_written_over_gives_an_error(tmp_path):
    from biolanes.pathology.choices import Choices
    from biolanes.pathology.formats.opening import open_source
    from biolanes.pathology.label_images import segment

    np.save(path := tmp_path / "mask.npy", np.ones((300, 300), np.int32))
    with pytest.raises(InputError, match=r"mask\.npy: has changed"), open_source(str(path), path, Choices()) as image:
        os.truncate(path, 0)
        segment(str(path), image, Choices())


def test_raw_data_outlives_its_file(tmp_path):
    from biolanes.imaging.formats.arrays import open_arrays

    np.save(path := tmp_path / "raw.npy", np.ones((300, 300)))
    with open_arrays(str(path), "npy") as arrays:
        data = arrays.read("data")
    os.truncate(path, 0)
    assert data.sum() == 300 * 300


def test_a_file_that_a_library_reads_in_parts_is_not_mixed(tmp_path):
    h5py, tifffile = pytest.importorskip("h5py"), pytest.importorskip("tifffile")
    from biolanes.imaging.formats.arrays import open_arrays
    from biolanes.pathology.choices import Choices
    from biolanes.pathology.formats.opening import open_source

    tifffile.imwrite(mask := str(tmp_path / "mask.tif"), np.ones((1500, 1500), np.int32))
    with h5py.File(raw := str(tmp_path / "raw.h5"), "w") as file:
        file["data"] = np.ones((300, 300))
    for path, reader in (mask, open_source(mask, mask, Choices())), (raw, open_arrays(raw, "hdf5")):
        os.utime(path, (0, 0))
        with pytest.raises(InputError, match="has changed while it was in use"), reader, open(path, "r+b") as file:
            file.seek(-8, os.SEEK_END)
            file.write(bytes(8))
